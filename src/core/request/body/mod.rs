//! Reads the fields that rules want out of a request's body, as it streams past.

mod coding;
mod form;
mod media_type;
mod multipart;
pub mod role;
mod summary;

pub use summary::{Record, Summary, Unreadable};

use self::coding::Coding;
use self::form::Form;
use self::multipart::Multipart;
use self::summary::{Collector, MAX_VALUE_BYTES};
use super::{Request, whole_number};
use crate::json::{self, Pointer, Pointers, Root};
use crate::policy::body_fields::{ID, NOT_PROSE, PROSE};

pub struct BodyReader {
    collector: Collector,
    /// Back ends read JSON whatever the content type says, so a form that looks like it is both.
    json: Option<JsonBody>,
    form: Option<Form>,
    multipart: Option<Multipart>,
    /// A compressed body is read when all of it has come, so that no decoder's memory is held meanwhile.
    coding: Option<Coding>,
    max_bytes: usize,
    room: usize,
    is_empty: bool,
}

struct JsonBody {
    parser: json::Parser,
    collector: Collector,
    /// How much of a byte-order mark may still come.
    bom: &'static [u8],
}

/// An upgraded connection or a tunnel goes on after its headers, but has no body to wait for.
pub fn is_tunnel(request: &Request) -> bool {
    let is_upgrade = request.header("upgrade").is_some()
        && request.header("transfer-encoding").is_none()
        && request.header("content-length").is_none_or(|length| length == b"0");
    request
        .header(":method")
        .is_some_and(|method| method == b"CONNECT" || (method == b"GET" && is_upgrade))
}

pub(super) fn read_query(request: &Request, fields: Vec<Vec<String>>) -> Summary {
    let mut collector = Collector::new(fields);
    add_query(request, &mut collector);
    collector.into_form()
}

fn add_query(request: &Request, collector: &mut Collector) {
    let mut query = Form::default();
    query.feed(request.target().1, collector);
    query.finish(collector);
}

impl BodyReader {
    pub fn new(request: &Request, fields: Vec<Vec<String>>) -> Self {
        let pointers = fields.iter().map(|steps| match steps.as_slice() {
            [name] if name == ID => Pointer::pattern("id"),
            _ => Pointer::new(Root::Record, steps),
        });
        let mut parser =
            json::Parser::new(Pointers::new(pointers.collect(), true).into(), MAX_VALUE_BYTES);
        if summary::place_of(&fields, PROSE).is_some() {
            parser.measure_prose(&NOT_PROSE);
        }
        let json = Some(JsonBody {
            parser,
            collector: Collector::new(fields.clone()),
            bom: b"\xef\xbb\xbf",
        });
        let room = request.policy.body.max_bytes;
        let mut reader = Self {
            collector: Collector::new(fields),
            json,
            form: None,
            multipart: None,
            coding: None,
            max_bytes: room,
            room,
            is_empty: true,
        };
        if let Err(fault) = reader.choose_format(request) {
            reader.collector.fail(fault);
        }
        reader
    }

    fn choose_format(&mut self, request: &Request) -> Result<(), Unreadable> {
        if request
            .header("content-length")
            .and_then(whole_number)
            .is_some_and(|length| length > self.room as i64)
        {
            return Err(Unreadable::TooLarge);
        }
        self.coding = Coding::of(request.headers("content-encoding"))?;
        let (essence, parameters) =
            media_type::parse(request.header("content-type").unwrap_or_default())
                .ok_or(Unreadable::Malformed)?;
        media_type::check_charset(&parameters)?;
        match essence.as_slice() {
            b"application/x-www-form-urlencoded" => self.form = Some(Form::default()),
            b"multipart/form-data" => {
                self.multipart = Some(Multipart::new(
                    parameters.get("boundary".as_bytes()).ok_or(Unreadable::Malformed)?,
                )?);
                self.json = None;
            }
            // Envoy joins repeated headers with commas.
            essence if essence.contains(&b',') => return Err(Unreadable::Malformed),
            _ => return Ok(()),
        }
        // Servlets and PHP put the query among a form's fields.
        add_query(request, &mut self.collector);
        Ok(())
    }

    /// Whether nothing that follows could change the summary.
    pub fn has_failed(&self) -> bool {
        let is_broken = |json: &JsonBody| {
            self.form.is_none() && (json.parser.is_malformed() || json.collector.has_failed())
        };
        self.collector.has_failed() || self.json.as_ref().is_some_and(is_broken)
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        self.is_empty &= chunk.is_empty();
        match self.room.checked_sub(chunk.len()) {
            _ if self.has_failed() => return,
            Some(room) => self.room = room,
            None => return self.collector.fail(Unreadable::TooLarge),
        }
        if self.coding.is_some() {
            return;
        }
        if let Some(JsonBody { parser, collector, bom }) = &mut self.json {
            let marked = chunk.iter().zip(*bom).take_while(|(byte, wanted)| byte == wanted).count();
            let text = chunk.get(marked..).unwrap_or_default();
            *bom = bom.get(marked..).filter(|_| text.is_empty()).unwrap_or_default();
            parser.feed(text, collector);
        }
        if let Some(form) = &mut self.form {
            form.feed(chunk, &mut self.collector);
        }
        if let Some(multipart) = &mut self.multipart {
            multipart.feed(chunk, &mut self.collector);
        }
    }

    /// `whole` gives all that has been fed, if that must be expanded.
    pub fn finish(mut self, whole: impl FnOnce() -> Vec<u8>) -> Summary {
        if let Some(coding) = self.coding.take().filter(|_| !self.is_empty && !self.has_failed()) {
            (self.room, self.is_empty) = (self.max_bytes, true);
            let expanded = coding.expand(&whole(), |piece| {
                self.feed(piece);
                !self.has_failed()
            });
            expanded.unwrap_or_else(|fault| self.collector.fail(fault));
        }
        if let Some(form) = &mut self.form {
            form.finish(&mut self.collector);
        }
        if self.multipart.is_some_and(|multipart| !multipart.is_closed() && !self.is_empty) {
            self.collector.fail(Unreadable::Malformed);
        }
        let Some(JsonBody { parser, mut collector, .. }) =
            self.json.filter(|_| !self.is_empty && !self.collector.has_failed())
        else {
            return self.collector.into_form();
        };
        let is_json = collector.has_failed() || collector.documents() > 0;
        if self.form.is_some() && !is_json {
            return self.collector.into_form();
        }
        if !parser.is_between_documents() || collector.documents() != 1 {
            collector.fail(Unreadable::Malformed);
        }
        collector.into_json_beside(&self.collector)
    }
}
