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
    Cluster,
    /// The language model that the path names, and the tier that serves a call. Only `llm` tests these.
    PathModel,
    Tier,
    /// A variable of the template that the rule's `match` hit.
    PathVariable(String),
    /// The steps to a field of the request's body.
    Body(Vec<String>),
    /// In lower case.
    Header(String),
    Query(String),
    Cookie(String),
    /// The steps to a claim.
    Jwt(Vec<String>),
    /// The namespace, and then the steps to a value.
    Metadata(Vec<String>),
}

const PLAIN: [(&str, Attribute); 9] = [
    ("ip", Attribute::Ip),
    ("method", Attribute::Method),
    ("host", Attribute::Host),
    ("path", Attribute::Path),
    ("endpoint", Attribute::Endpoint),
    ("route", Attribute::Route),
    ("bearer", Attribute::Bearer),
    ("principal", Attribute::Principal),
    ("cluster", Attribute::Cluster),
];

impl Attribute {
    /// Those that are followed by a dot and a name.
    pub const FAMILIES: [&str; 7] =
        ["header", "query", "cookie", "jwt", "metadata", "path", "body"];

    /// Whether it is known only once a rule has matched.
    pub fn comes_from_match(&self) -> bool {
        matches!(self, Self::Endpoint | Self::PathVariable(_))
    }

    /// Whether it is the same for every rule, and known with the request's headers.
    pub fn is_known_at_once(&self) -> bool {
        !self.comes_from_match() && !matches!(self, Self::Body(_))
    }

    /// Whether several values are the elements of a list, and not rival readings.
    pub fn has_elements(&self) -> bool {
        matches!(self, Self::Jwt(_) | Self::Metadata(_) | Self::Ip)
    }

    /// Whether its value is likely to let whoever reads it pass for the client.
    pub fn is_credential(&self) -> bool {
        const ENDINGS: [&str; 11] = [
            "auth",
            "authorization",
            "cookie",
            "credential",
            "jwt",
            "key",
            "password",
            "secret",
            "session",
            "signature",
            "token",
        ];
        let name = match self {
            Self::Bearer | Self::Cookie(_) => return true,
            Self::Header(name) | Self::Query(name) | Self::PathVariable(name) => Some(name),
            Self::Body(steps) | Self::Jwt(steps) | Self::Metadata(steps) => steps.last(),
            _ => None,
        };
        name.is_some_and(|name| ENDINGS.iter().any(|it| name.to_ascii_lowercase().ends_with(it)))
    }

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
            "path" => Ok(Self::PathVariable(name.to_owned())),
            "jwt" => Ok(Self::Jwt(name_or_pointer(name))),
            "body" => Ok(Self::Body(name_or_pointer(name))),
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

fn name_or_pointer(text: &str) -> Vec<String> {
    text.strip_prefix('/').map_or(vec![text.to_owned()], steps)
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
        let name_or_pointer = |steps: &[String]| match steps {
            [name] if !name.starts_with('/') => name.clone(),
            _ => format!("/{}", pointer(steps)),
        };
        match self {
            Self::Header(name) => write!(formatter, "header.{name}"),
            Self::Query(name) => write!(formatter, "query.{name}"),
            Self::Cookie(name) => write!(formatter, "cookie.{name}"),
            Self::PathVariable(name) => write!(formatter, "path.{name}"),
            Self::Jwt(steps) => write!(formatter, "jwt.{}", name_or_pointer(steps)),
            Self::Body(steps) => write!(formatter, "body.{}", name_or_pointer(steps)),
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
