//! Reads the fields that rules want out of a request's body, as it streams past.

mod coding;
mod form;
mod media_type;
mod multipart;
pub mod role;
mod summary;
mod usage_option;

pub use summary::{Record, Summary, Unreadable};
pub use usage_option::ask_for_usage;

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
    /// In a multipart form, it is the part in which GraphQL's uploads have their operations.
    json: JsonBody,
    form: Option<Form>,
    multipart: Option<Multipart>,
    /// The start of a body in `application/graphql`, which stands for the field `query`.
    graphql: Option<Vec<u8>>,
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
    collect_query(request, fields).into_form()
}

/// Servlets, PHP and Rails put the query among a body's fields. No API for a language model does, so it gives
/// only those that the policy names.
fn collect_query(request: &Request, fields: Vec<Vec<String>>) -> Collector {
    let mut collector = Collector::new(fields.clone());
    if let query @ [_, ..] = request.target().1 {
        let is_named = |field: &Vec<String>| {
            request.policy.rules.iter().any(|it| it.named_body_fields.contains(field))
        };
        let mut form = Form::default();
        collector.ignored =
            (0..fields.len()).filter(|place| !fields.get(*place).is_some_and(is_named)).collect();
        form.feed(query, &mut collector);
        form.finish(&mut collector);
        collector.ignored.clear();
    }
    collector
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
        let json =
            JsonBody { parser, collector: Collector::new(fields.clone()), bom: b"\xef\xbb\xbf" };
        let room = request.policy.body.max_bytes;
        let mut reader = Self {
            collector: collect_query(request, fields),
            json,
            form: None,
            multipart: None,
            graphql: None,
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
                )?)
            }
            b"application/graphql" => self.graphql = Some(Vec::new()),
            // Envoy joins repeated headers with commas.
            essence if essence.contains(&b',') => return Err(Unreadable::Malformed),
            _ => {}
        }
        Ok(())
    }

    /// Whether nothing that follows could change the summary.
    pub fn has_failed(&self) -> bool {
        let is_broken = |json: &JsonBody| {
            !self.may_be_no_json() && (json.parser.is_malformed() || json.collector.has_failed())
        };
        self.collector.has_failed() || is_broken(&self.json)
    }

    fn may_be_no_json(&self) -> bool {
        self.form.is_some() || self.multipart.is_some() || self.graphql.is_some()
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
        match &mut self.multipart {
            Some(multipart) => {
                multipart.feed(chunk, &mut self.collector, &mut |text| self.json.feed(text))
            }
            None => self.json.feed(chunk),
        }
        if let Some(form) = &mut self.form {
            form.feed(chunk, &mut self.collector);
        }
        if let Some(kept) = &mut self.graphql {
            kept.extend(chunk.iter().take(MAX_VALUE_BYTES + 1 - kept.len()));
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
        if self.multipart.as_ref().is_some_and(|multipart| !multipart.is_closed() && !self.is_empty)
        {
            self.collector.fail(Unreadable::Malformed);
        }
        if let Some(query) = self.graphql.as_ref().filter(|_| !self.is_empty) {
            self.collector
                .named(b"query")
                .into_iter()
                .for_each(|field| self.collector.set(field, Some(query)));
        }
        let is_json = self.json.collector.has_failed() || self.json.collector.documents() > 0;
        if self.is_empty || self.collector.has_failed() || (self.may_be_no_json() && !is_json) {
            return self.collector.into_form();
        }
        let JsonBody { parser, mut collector, .. } = self.json;
        if !parser.is_between_documents() || collector.documents() != 1 {
            collector.fail(Unreadable::Malformed);
        }
        collector.into_json_beside(&self.collector)
    }
}

impl JsonBody {
    fn feed(&mut self, chunk: &[u8]) {
        let marked = chunk.iter().zip(self.bom).take_while(|(byte, wanted)| byte == wanted).count();
        let text = chunk.get(marked..).unwrap_or_default();
        self.bom = self.bom.get(marked..).filter(|_| text.is_empty()).unwrap_or_default();
        self.parser.feed(text, &mut self.collector);
    }
}
