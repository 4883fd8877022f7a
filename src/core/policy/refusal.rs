//! How a policy wants its replies written.

use std::rc::Rc;

use super::attribute::is_header_name;
use super::fields::{CORS, REFUSAL};
use super::node::Node;

const MAX_BODY_BYTES: usize = 64 * 1_024;
const MAX_HEADER_BYTES: usize = 8 * 1_024;
const MAX_HEADERS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderStyle {
    XRateLimit,
    SpringCloudGateway,
    Ietf,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Problem,
    OpenAi,
    Anthropic,
    Gemini,
    JsonRpc,
}

/// A set of styles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeaderStyles(u8);

/// Rules inherit this field by field, so its large parts are shared.
#[derive(Clone)]
pub struct Refusal {
    pub status: u32,
    /// `None` is the problem document, or under `llm` that of the request's API.
    pub format: Option<Format>,
    /// `None` for a problem document that names the rule.
    pub body: Option<Rc<str>>,
    pub content_type: Option<Rc<str>>,
    pub headers: Rc<[(String, String)]>,
    pub cors: Option<Rc<Cors>>,
}

pub struct Cors {
    /// In lower case. `*` allows any.
    pub allow_origins: Vec<String>,
    pub allow_credentials: bool,
}

impl HeaderStyle {
    pub(super) const CHOICES: [(&str, Self); 4] = [
        ("xRateLimit", Self::XRateLimit),
        ("springCloudGateway", Self::SpringCloudGateway),
        ("ietf", Self::Ietf),
        ("none", Self::None),
    ];
}

impl Format {
    pub(super) const CHOICES: [(&str, Self); 5] = [
        ("problem", Self::Problem),
        ("openai", Self::OpenAi),
        ("anthropic", Self::Anthropic),
        ("gemini", Self::Gemini),
        ("jsonRpc", Self::JsonRpc),
    ];
}

impl HeaderStyles {
    pub const DEFAULT: Self = Self(1 << HeaderStyle::XRateLimit as u8);

    pub fn has(self, style: HeaderStyle) -> bool {
        self.0 >> style as u8 & 1 == 1
    }

    pub(super) fn read(list: &Node) -> Option<Self> {
        let styles = list.each(|style| style.choice(&HeaderStyle::CHOICES))?;
        if styles.len() > 1 && styles.contains(&HeaderStyle::None) {
            return list.fault("cannot have `none` beside a style; keep one or the other");
        }
        Some(Self(styles.into_iter().fold(0, |set, style| set | 1 << style as u8)))
    }
}

impl Default for Refusal {
    fn default() -> Self {
        Self {
            status: 429,
            format: None,
            body: None,
            content_type: None,
            headers: Rc::from([]),
            cors: None,
        }
    }
}

impl Refusal {
    /// These settings, with the fields that `node` gives replaced.
    pub(super) fn overlaid(&self, node: &Node) -> Option<Self> {
        let fields = node.fields(REFUSAL)?;
        let inherited = self.clone();
        let status = fields.optional("status", |status| status.integer(200..=599));
        if status.is_some_and(|status| status < 400) {
            node.child("status").warn("is no error status, so clients may not notice a refusal");
        }
        let body = fields.optional("body", |body| within(body, body.text()?, MAX_BODY_BYTES));
        let content_type = fields.optional("contentType", header_value);
        let format = fields.optional("format", |format| match body {
            Some(_) => format.fault("cannot be used with `body`; keep one or the other"),
            None => format.choice(&Format::CHOICES),
        });
        // Whichever of the two a rule gives replaces the other.
        let inherited = match (format, &body) {
            (Some(_), _) => Self { body: None, content_type: None, ..inherited },
            (_, Some(_)) => Self { format: None, ..inherited },
            _ => inherited,
        };
        Some(Self {
            status: status.map_or(inherited.status, |status| status as u32),
            format: format.or(inherited.format),
            body: body.map(Rc::from).or(inherited.body),
            content_type: content_type.map(Rc::from).or(inherited.content_type),
            headers: fields.optional("headers", read_headers).map_or(inherited.headers, Rc::from),
            cors: fields.optional("cors", read_cors).map(Rc::new).or(inherited.cors),
        })
    }
}

fn within(node: &Node, text: String, max: usize) -> Option<String> {
    if text.len() > max {
        node.fault(format!("may be at most {max} bytes long"))
    } else {
        Some(text)
    }
}

fn header_value(node: &Node) -> Option<String> {
    within(node, node.line()?.trim().to_owned(), MAX_HEADER_BYTES)
}

fn read_headers(map: &Node) -> Option<Vec<(String, String)>> {
    let entries = map.entries()?;
    if entries.len() > MAX_HEADERS {
        return map.fault(format!("may have at most {MAX_HEADERS} headers"));
    }
    let mut headers: Vec<(String, String)> = Vec::new();
    for (name, value) in entries {
        let name = name.to_ascii_lowercase();
        match name.as_str() {
            _ if !is_header_name(&name) => value.reject("is not a valid header name"),
            _ if headers.iter().any(|(earlier, _)| *earlier == name) => {
                value.reject("duplicate key: header names ignore case");
            }
            "content-type" => value.reject("is set by `contentType`"),
            "content-length" | "transfer-encoding" | "connection" | "upgrade" | "keep-alive" => {
                value.reject("is set by Envoy");
            }
            _ => headers.extend(header_value(&value).map(|value| (name, value))),
        }
    }
    Some(headers)
}

fn read_cors(node: &Node) -> Option<Cors> {
    let fields = node.fields(CORS)?;
    let read_origin = |node: &Node| {
        let origin = node.line()?.trim_end_matches('/').to_ascii_lowercase();
        let host = origin.split_once("://").map(|(_, host)| host);
        if matches!(origin.as_str(), "*" | "null")
            || host.is_some_and(|it| !it.contains(['/', '*']))
        {
            return Some(origin);
        }
        node.fault("must be `*` or a whole origin, such as https://app.example.com")
    };
    let allow_credentials = fields.optional("allowCredentials", Node::flag).unwrap_or(false);
    let allow_origins = fields.required("allowOrigins", |origins| origins.each(read_origin))?;
    Some(Cors { allow_origins, allow_credentials })
}
