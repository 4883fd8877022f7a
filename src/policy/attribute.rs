//! The things about a request that a policy can name.

use std::fmt;
use std::str::FromStr;

use super::node::{Node, nearest, quoted};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    Ip,
    Method,
    Host,
    Path,
    Endpoint,
    Route,
    Bearer,
    Principal,
    /// In lower case.
    Header(String),
    Query(String),
    Cookie(String),
    /// The steps to a claim.
    Jwt(Vec<String>),
    /// The namespace, and then the steps to a value.
    Metadata(Vec<String>),
}

const PLAIN: [(&str, Attribute); 8] = [
    ("ip", Attribute::Ip),
    ("method", Attribute::Method),
    ("host", Attribute::Host),
    ("path", Attribute::Path),
    ("endpoint", Attribute::Endpoint),
    ("route", Attribute::Route),
    ("bearer", Attribute::Bearer),
    ("principal", Attribute::Principal),
];

impl Attribute {
    /// Those that are followed by a dot and a name.
    pub const FAMILIES: [&str; 5] = ["header", "query", "cookie", "jwt", "metadata"];

    pub fn plain_names() -> impl Iterator<Item = &'static str> {
        PLAIN.into_iter().map(|(name, _)| name)
    }
}

impl FromStr for Attribute {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((_, attribute)) = PLAIN.into_iter().find(|(name, _)| *name == text) {
            return Ok(attribute);
        }
        let (family, name) = text.split_once('.').unwrap_or((text, ""));
        match family {
            _ if !Self::FAMILIES.contains(&family) => Err(unknown(text, family, name)),
            _ if name.is_empty() => Err(format!("`{family}` needs a name, as in `{family}.NAME`")),
            _ if name.chars().any(char::is_control) => {
                Err(format!("{} contains a control character", quoted(text)))
            }
            "header" if name.eq_ignore_ascii_case("host") => Ok(Self::Host),
            "header" if is_header_name(name) => Ok(Self::Header(name.to_ascii_lowercase())),
            "header" => Err(format!("{} is not a valid header name", quoted(name))),
            "query" => Ok(Self::Query(name.to_owned())),
            "cookie" => Ok(Self::Cookie(name.to_owned())),
            "jwt" => Ok(Self::Jwt(name.strip_prefix('/').map_or(vec![name.to_owned()], steps))),
            _ => match steps(name) {
                steps if steps.len() > 1 && !steps.contains(&String::new()) => {
                    Ok(Self::Metadata(steps))
                }
                _ => Err(format!("{} must be written `metadata.NAMESPACE/KEY`", quoted(text))),
            },
        }
    }
}

fn unknown(text: &str, family: &str, name: &str) -> String {
    let plain = PLAIN.map(|(name, _)| name);
    let guess = match name {
        "" => nearest(text, &plain).map(quoted),
        _ => {
            nearest(family, &Attribute::FAMILIES).map(|family| quoted(&format!("{family}.{name}")))
        }
    };
    let advice = guess.map(|guess| format!("did you mean {guess}?")).unwrap_or_else(|| {
        format!(
            "expected one of {}, {}.NAME",
            plain.join(", "),
            Attribute::FAMILIES.join(".NAME, ")
        )
    });
    format!("unknown attribute {}; {advice}", quoted(text))
}

pub(super) fn is_header_name(name: &str) -> bool {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !name.is_empty() && name.bytes().all(is_token)
}

/// The steps of a JSON pointer, given without its first slash.
pub(super) fn steps(pointer: &str) -> Vec<String> {
    pointer.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
}

/// One spelling for each attribute. It is hashed into Redis keys, so it must never change.
impl fmt::Display for Attribute {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let pointer = |steps: &[String]| {
            let escaped = steps.iter().map(|step| step.replace('~', "~0").replace('/', "~1"));
            escaped.collect::<Vec<_>>().join("/")
        };
        match self {
            Self::Header(name) => write!(formatter, "header.{name}"),
            Self::Query(name) => write!(formatter, "query.{name}"),
            Self::Cookie(name) => write!(formatter, "cookie.{name}"),
            Self::Jwt(steps) => match steps.as_slice() {
                [claim] if !claim.starts_with('/') => write!(formatter, "jwt.{claim}"),
                _ => write!(formatter, "jwt./{}", pointer(steps)),
            },
            Self::Metadata(steps) => write!(formatter, "metadata.{}", pointer(steps)),
            _ => {
                let plain = PLAIN.into_iter().find(|(_, attribute)| attribute == self);
                formatter.write_str(plain.map_or("", |(name, _)| name))
            }
        }
    }
}

impl Node<'_> {
    pub fn attribute(&self) -> Option<Attribute> {
        self.text()?.parse().map_or_else(|message: String| self.fault(message), Some)
    }
}
