//! The formats of access logs: Envoy's and Istio's defaults, their JSON form, and the combined format.

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use weir_core::policy::Attribute;
use weir_core::time::{MILLISECOND, Micros, SECOND, Span, Wall};

use crate::input::yaml;

/// What one line says of a request.
#[derive(Default)]
pub struct Line<'a> {
    pub time: Option<Wall>,
    pub method: Cow<'a, str>,
    pub path: Cow<'a, str>,
    pub lacks_query: bool,
    pub status: u16,
    /// By Envoy's response flags, no upstream had the request.
    pub is_unreached: bool,
    pub duration: Span,
    /// By their places among those that are wanted. One that the request did not have is empty.
    pub attributes: Vec<(usize, Cow<'a, str>)>,
    peer: Option<Cow<'a, str>>,
    wrapped: Option<Cow<'a, str>>,
}

impl Line<'_> {
    fn into_owned(self) -> Line<'static> {
        let own = |text: Cow<str>| Cow::Owned(text.into_owned());
        let Self { time, lacks_query, status, is_unreached, duration, .. } = self;
        let attributes =
            self.attributes.into_iter().map(|(place, value)| (place, own(value))).collect();
        let (method, path) = (own(self.method), own(self.path));
        Line {
            time,
            method,
            path,
            lacks_query,
            status,
            is_unreached,
            duration,
            attributes,
            peer: None,
            wrapped: None,
        }
    }
}

#[derive(Clone, Copy)]
enum Field {
    Time,
    Method,
    Path {
        lacks_query: bool,
    },
    Status,
    Flags,
    /// In this unit.
    Duration(Micros),
    /// The method, the target and the protocol.
    RequestLine,
    /// Docker's, which holds the line itself.
    Wrapped,
    /// The peer of a server that does not add it to `x-forwarded-for` in its log.
    Peer,
    Attribute(usize),
}

/// Reads lines for the attributes that a policy wants. It knows fields by their names in JSON.
pub struct Formats {
    fields: FxHashMap<String, Field>,
}

/// The names in Istio's JSON, in Envoy Gateway's, and of nginx's variables.
const ATTRIBUTES: [(&str, &[&str]); 8] = [
    ("ip", &["downstream_remote_address"]),
    ("host", &["authority", ":authority", "http_host"]),
    ("route", &["route_name"]),
    ("cluster", &["upstream_cluster"]),
    ("header.x-forwarded-for", &["x_forwarded_for", "x-forwarded-for", "http_x_forwarded_for"]),
    ("header.user-agent", &["user_agent", "user-agent", "http_user_agent"]),
    ("header.x-request-id", &["request_id", "x-request-id"]),
    ("header.referer", &["referer", "http_referer"]),
];

impl Formats {
    pub fn new(wanted: &[Attribute]) -> Self {
        let mut fields = FxHashMap::default();
        for (place, attribute) in wanted.iter().enumerate() {
            let name = attribute.to_string();
            let others =
                ATTRIBUTES.iter().filter(|(own, _)| *own == name).flat_map(|(_, others)| *others);
            fields.extend(
                others
                    .map(ToString::to_string)
                    .chain([name.clone()])
                    .map(|name| (name, Field::Attribute(place))),
            );
        }
        let path = Field::Path { lacks_query: false };
        let basics = [
            ("start_time", Field::Time),
            ("method", Field::Method),
            ("path", path),
            ("x-envoy-origin-path", path),
            ("path_without_query", Field::Path { lacks_query: true }),
            ("response_code", Field::Status),
            ("response_flags", Field::Flags),
            ("duration", Field::Duration(MILLISECOND)),
            ("time_iso8601", Field::Time),
            ("time_local", Field::Time),
            ("time", Field::Time),
            ("request_method", Field::Method),
            ("request_uri", path),
            ("request", Field::RequestLine),
            ("status", Field::Status),
            ("request_time", Field::Duration(SECOND)),
            ("remote_addr", Field::Peer),
            ("log", Field::Wrapped),
        ];
        fields.extend(basics.map(|(name, field)| (name.to_owned(), field)));
        Self { fields }
    }

    /// `None` unless it is about an HTTP request. A container runtime's prefix does no harm.
    pub fn read<'a>(&self, text: &'a str) -> Option<Line<'a>> {
        let mut line = match text
            .find('{')
            .filter(|start| text.ends_with('}') && !text[..*start].contains('"'))
        {
            Some(start) => {
                serde_json::Deserializer::from_str(&text[start..]).deserialize_map(self).ok()?
            }
            None => self.read_text(text)?,
        };
        if let Some(inner) = line.wrapped.take().filter(|_| line.path.is_empty()) {
            return Some(self.read(inner.trim())?.into_owned());
        }
        if let Some(peer) = line.peer.take() {
            ["ip", "x_forwarded_for"]
                .into_iter()
                .for_each(|name| self.set(&mut line, name, peer.clone()));
        }
        let is_whole = line.time.is_some_and(|time| time.0 > 0)
            && !line.method.is_empty()
            && !line.path.is_empty();
        is_whole.then_some(line)
    }

    fn read_text<'a>(&self, text: &'a str) -> Option<Line<'a>> {
        let (head, rest) = text.split_once("] \"")?;
        let (before, time) = head.rsplit_once('[')?;
        let (request, rest) = rest.split_once("\" ")?;
        let (status, rest) = rest.split_once(' ')?;
        let mut line = Line { status: status.parse().ok()?, ..Line::default() };
        let mut set = |name: &str, value: &'a str| self.set(&mut line, name, value.into());
        set("request", request);
        if time.contains('/') {
            // With a virtual host, that comes before the address.
            let address = before.split(' ').find(|word| word.parse::<std::net::IpAddr>().is_ok());
            address.into_iter().for_each(|address| set("remote_addr", address));
            let quoted = rest
                .split_once(" \"")
                .map(|(_size, quoted)| quoted.trim_end_matches('"').split("\" \""));
            ["referer", "user_agent", "x_forwarded_for"]
                .into_iter()
                .zip(quoted.into_iter().flatten())
                .for_each(|(name, value)| set(name, value));
            set("time_local", time);
            return Some(line);
        }
        set("start_time", time);
        set("response_flags", rest.split(' ').next()?);
        // Envoy escapes nothing, and a user agent may have quotes, so this works in from both ends.
        let (quoted, tail) = rest.rsplit_once('"')?;
        let mut from_the_end = quoted.rsplitn(4, "\" \"").skip(1);
        let (authority, id, rest) =
            (from_the_end.next()?, from_the_end.next()?, from_the_end.next()?);
        let is_istio = !tail.trim().is_empty();
        let (numbers, rest) =
            if is_istio { rest.split_once("\" ")?.1 } else { rest }.split_once(" \"")?;
        let (forwarded_for, agent) = rest.split_once("\" \"")?;
        set("duration", numbers.rsplit(' ').nth(1)?);
        for (name, value) in [
            ("authority", authority),
            ("request_id", id),
            ("user_agent", agent),
            ("x_forwarded_for", forwarded_for),
        ] {
            set(name, value);
        }
        if is_istio {
            let names = ["upstream_cluster", "", "", "ip", "", "route_name"];
            names
                .into_iter()
                .zip(tail.split_ascii_whitespace())
                .for_each(|(name, value)| set(name, value));
        } else if forwarded_for != "-" {
            // An edge proxy appends its peer.
            set("ip", forwarded_for.rsplit(',').next()?.trim());
        }
        Some(line)
    }

    fn set<'a>(&self, line: &mut Line<'a>, name: &str, value: Cow<'a, str>) {
        let value = if value == "-" { Cow::Borrowed("") } else { value };
        match self.fields.get(name) {
            Some(Field::Time) => {
                let time =
                    value.parse().or_else(|_| Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", &*value));
                line.time = time.ok().map(|time| Wall(time.as_microsecond())).or(line.time)
            }
            Some(Field::RequestLine) => {
                let (method, target) = value.split_once(' ').unwrap_or_default();
                let path = target.rsplit_once(' ').map_or(target, |(path, _protocol)| path);
                (line.method, line.path) = (method.to_owned().into(), path.to_owned().into())
            }
            Some(Field::Flags) => {
                line.is_unreached =
                    value.split(',').any(|flag| matches!(flag, "UH" | "UF" | "UO" | "NC"))
            }
            Some(Field::Peer) => line.peer = Some(value),
            Some(Field::Wrapped) => line.wrapped = Some(value),
            Some(Field::Method) => line.method = value,
            Some(&Field::Path { lacks_query }) => {
                (line.path, line.lacks_query) = (value, lacks_query)
            }
            Some(Field::Status) => line.status = value.parse::<f64>().unwrap_or_default() as u16,
            Some(&Field::Duration(unit)) => {
                line.duration =
                    Span((value.parse::<f64>().unwrap_or_default() * unit as f64) as i64)
            }
            Some(&Field::Attribute(place)) => line.attributes.push((place, value)),
            None => {}
        }
    }
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Visitor<'a> for &Formats {
    type Value = Line<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a line of an access log")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut fields: M) -> Result<Line<'a>, M::Error> {
        let mut line = Line::default();
        while let Some(Name(name)) = fields.next_key()? {
            if !self.fields.contains_key(name.as_ref()) {
                fields.next_value::<IgnoredAny>()?;
                continue;
            }
            match fields.next_value()? {
                Value::String(text) => self.set(&mut line, &name, text.into()),
                Value::Array(items) => items
                    .iter()
                    .for_each(|item| self.set(&mut line, &name, yaml::text(item).into())),
                other => self.set(&mut line, &name, yaml::text(&other).into()),
            }
        }
        Ok(line)
    }
}
