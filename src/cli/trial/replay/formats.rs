//! The formats of access logs: Envoy's and Istio's defaults, the combined format, and the JSON of
//! those and of Traefik and Caddy.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use weir_core::policy::Attribute;
use weir_core::time::{MILLISECOND, SECOND, Span, Wall};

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
    fn missing_field(&self) -> Option<&'static str> {
        let fields = [
            (
                self.time.is_none_or(|time| time.0 <= 0),
                "a time, as `start_time`, `ts` or `@timestamp`",
            ),
            (self.method.is_empty(), "a method, as `method` or `request_method`"),
            (self.path.is_empty(), "a path, as `path` or `request_uri`"),
        ];
        fields.into_iter().find_map(|(is_missing, field)| is_missing.then_some(field))
    }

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
    /// When the line was written, which counts only for want of the other.
    LineTime,
    Method,
    Path {
        lacks_query: bool,
    },
    Status,
    Flags,
    /// In a unit of so many microseconds.
    Duration(f64),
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

/// The names in the JSON of Istio, Envoy Gateway, Traefik and Caddy, and of nginx's variables.
const ATTRIBUTES: [(&str, &[&str]); 8] = [
    ("ip", &["downstream_remote_address"]),
    ("host", &["authority", ":authority", "http_host", "RequestHost"]),
    ("route", &["route_name", "RouterName"]),
    ("cluster", &["upstream_cluster"]),
    ("header.x-forwarded-for", &["x_forwarded_for", "x-forwarded-for", "http_x_forwarded_for"]),
    ("header.user-agent", &["user_agent", "user-agent", "http_user_agent"]),
    ("header.x-request-id", &["request_id", "x-request-id"]),
    ("header.referer", &["referer", "http_referer"]),
];

/// Traefik writes a header under this and its name, in mixed case.
const HEADER_PREFIX: &str = "request_";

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
                    .chain(
                        name.strip_prefix("header.")
                            .map(|header| format!("{HEADER_PREFIX}{header}")),
                    )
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
            ("duration", Field::Duration(MILLISECOND as f64)),
            ("time_iso8601", Field::Time),
            ("time_local", Field::Time),
            ("time", Field::LineTime),
            ("ts", Field::LineTime),
            ("timestamp", Field::LineTime),
            ("@timestamp", Field::LineTime),
            ("request_method", Field::Method),
            ("request_uri", path),
            ("request", Field::RequestLine),
            ("status", Field::Status),
            ("request_time", Field::Duration(SECOND as f64)),
            ("remote_addr", Field::Peer),
            ("StartUTC", Field::Time),
            ("RequestMethod", Field::Method),
            ("RequestPath", path),
            ("DownstreamStatus", Field::Status),
            ("Duration", Field::Duration(0.001)),
            ("ClientHost", Field::Peer),
            ("log", Field::Wrapped),
        ];
        fields.extend(basics.map(|(name, field)| (name.to_owned(), field)));
        Self { fields }
    }

    /// `None` unless it is about an HTTP request. A container runtime's prefix does no harm.
    pub fn read<'a>(&self, text: &'a str) -> Option<Line<'a>> {
        self.read_fields(text).filter(|line| line.missing_field().is_none())
    }

    /// Why a line of JSON is no request.
    pub fn missing_field(&self, text: &str) -> Option<&'static str> {
        self.read_fields(text)?.missing_field()
    }

    fn read_fields<'a>(&self, text: &'a str) -> Option<Line<'a>> {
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
            return Some(self.read_fields(inner.trim())?.into_owned());
        }
        if let Some(peer) = line.peer.take() {
            ["ip", "x_forwarded_for"]
                .into_iter()
                .for_each(|name| self.set(&mut line, name, peer.clone()));
        }
        Some(line)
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
            // People add fields on either side of the stock format, and put the forwarded list first.
            let (lists, singles): (Vec<&str>, Vec<&str>) =
                address_lists(before).partition(|it| it.contains(','));
            let first_of_list = lists.first().and_then(|list| list.split(',').next());
            singles
                .first()
                .copied()
                .or(first_of_list)
                .into_iter()
                .for_each(|it| set("remote_addr", it));
            let mut quoted = quoted_fields(rest);
            ["referer", "user_agent"]
                .into_iter()
                .zip(&mut quoted)
                .for_each(|(name, it)| set(name, it));
            let forwarded = quoted.find(|field| address_lists(field).next() == Some(field));
            let forwarded = forwarded.or(lists.first().copied().filter(|_| !singles.is_empty()));
            set("x_forwarded_for", forwarded.unwrap_or_default());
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
            Some(Field::Time) => line.time = time(&value).or(line.time),
            Some(Field::LineTime) => line.time = line.time.or_else(|| time(&value)),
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
                line.duration = Span((value.parse::<f64>().unwrap_or_default() * unit) as i64)
            }
            Some(&Field::Attribute(place)) => line.attributes.push((place, value)),
            None => {}
        }
    }

    fn set_json(&self, line: &mut Line, name: &str, value: Value) {
        match value {
            Value::String(text) => self.set(line, name, text.into()),
            Value::Array(items) => {
                items.iter().for_each(|it| self.set(line, name, yaml::text(it).into()))
            }
            other => self.set(line, name, yaml::text(&other).into()),
        }
    }

    fn set_caddy_request(&self, line: &mut Line, mut request: Value) {
        let names =
            [("method", "method"), ("uri", "path"), ("host", "host"), ("remote_ip", "remote_addr")];
        names.into_iter().for_each(|(own, name)| self.set_json(line, name, request[own].take()));
        for (name, values) in request["headers"].as_object_mut().into_iter().flatten() {
            self.set_json(line, &format!("header.{}", name.to_ascii_lowercase()), values.take());
        }
    }
}

/// Also a number of seconds or milliseconds since 1970.
fn time(text: &str) -> Option<Wall> {
    const MOST_SECONDS: f64 = 1e11;
    let time = match text.parse::<f64>() {
        Ok(number @ ..MOST_SECONDS) => Timestamp::from_microsecond((number * 1e6).round() as i64),
        Ok(number) => Timestamp::from_microsecond((number * 1e3).round() as i64),
        Err(_) => text.parse().or_else(|_| Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text)),
    };
    time.ok().map(|time| Wall(time.as_microsecond()))
}

/// The fields that are an address, or several with commas between them.
fn address_lists(text: &str) -> impl Iterator<Item = &str> {
    let mut last = ' ';
    let fields = text.split(move |it| {
        let follows_comma = std::mem::replace(&mut last, it) == ',';
        it == '"' || (it == ' ' && !follows_comma)
    });
    fields.filter(|it| it.split(',').next().is_some_and(|first| first.parse::<IpAddr>().is_ok()))
}

/// Apache writes a quote in a field as `\"`.
fn quoted_fields(text: &str) -> impl Iterator<Item = &str> {
    let mut is_escaped = false;
    let pieces = text.split(move |it| {
        let is_quote = it == '"' && !is_escaped;
        is_escaped = it == '\\' && !is_escaped;
        is_quote
    });
    pieces.skip(1).step_by(2)
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Visitor<'a> for &Formats {
    type Value = Line<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a line of an access log")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut fields: M) -> Result<Line<'a>, M::Error> {
        let (mut line, mut is_caddy_s) = (Line::default(), false);
        while let Some(Name(mut name)) = fields.next_key()? {
            if name.starts_with(HEADER_PREFIX) && name.contains(char::is_uppercase) {
                name.to_mut().make_ascii_lowercase();
            }
            if !self.fields.contains_key(name.as_ref()) {
                fields.next_value::<IgnoredAny>()?;
                continue;
            }
            match (name.as_ref(), fields.next_value()?) {
                ("request", request @ Value::Object(_)) => {
                    self.set_caddy_request(&mut line, request);
                    is_caddy_s = true;
                }
                ("duration", seconds) if is_caddy_s => {
                    self.set_json(&mut line, "request_time", seconds)
                }
                (name, value) => self.set_json(&mut line, name, value),
            }
        }
        Ok(line)
    }
}
