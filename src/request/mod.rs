//! From a request to what it owes each rule.

mod address;
pub mod body;
mod claims;
mod counter;
mod fields;
mod key;
mod key_parts;
mod matching;
pub mod metadata;

pub use claims::{Claim, Judgement, Objection, Rejection, whole_number};
pub use counter::{Counter, CounterId};
pub use key::Key;
pub use matching::Scope;

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::net::IpAddr;

use percent_encoding::percent_decode;

use self::fields::Fields;
use crate::policy::{Attribute, Policy, address_bytes};
use crate::uri;

pub type Header = (String, Vec<u8>);

/// Where a request's facts come from. Each is asked for only if the policy uses it.
pub trait Source {
    /// With names in lower case, pseudo-headers included.
    fn headers(&self) -> &[Header];
    /// With or without a port.
    fn peer_address(&self) -> Option<Vec<u8>>;
    fn route(&self) -> Option<Vec<u8>>;
    fn cluster(&self) -> Option<Vec<u8>>;
    fn principal(&self) -> Option<Vec<u8>>;
    /// Dynamic metadata as text, a list giving one value for each element.
    fn metadata(&self, steps: &[&str]) -> Vec<Vec<u8>>;
    /// `None` if the request has none.
    fn body(&self) -> Option<&body::Summary>;
}

pub const JWT_NAMESPACE: &str = "envoy.filters.http.jwt_authn";

type Values<'a> = Vec<Cow<'a, [u8]>>;

/// What is costly to work out is kept, so that its cost does not grow with the number of rules.
pub struct Request<'a> {
    policy: &'a Policy,
    source: &'a dyn Source,
    address: OnceCell<Option<IpAddr>>,
    paths: OnceCell<Values<'a>>,
    parameters: OnceCell<Fields<'a>>,
    cookies: OnceCell<Fields<'a>>,
    hits: RefCell<matching::KnownHits>,
}

impl<'a> Request<'a> {
    pub fn new(policy: &'a Policy, source: &'a dyn Source) -> Self {
        let (parameters, cookies) = Default::default();
        Self {
            policy,
            source,
            address: OnceCell::new(),
            paths: OnceCell::new(),
            parameters,
            cookies,
            hits: RefCell::default(),
        }
    }

    pub fn headers(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let named = self.source.headers().iter().filter(move |(other, _)| other == name);
        named.map(|(_, value)| value.trim_ascii())
    }

    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers(name).next()
    }

    /// The path and the query.
    pub fn target(&self) -> (&'a [u8], &'a [u8]) {
        let (without_fragment, _) = uri::split_at(self.header(":path").unwrap_or_default(), b'#');
        uri::split_at(without_fragment, b'?')
    }

    fn address(&self) -> Option<IpAddr> {
        let find = || {
            address::find(self.source.peer_address().as_deref(), &self.policy.client_ip, |name| {
                self.headers(name).collect()
            })
        };
        *self.address.get_or_init(find)
    }

    fn paths(&self) -> &[Cow<'a, [u8]>] {
        self.paths.get_or_init(|| uri::path_readings(self.target().0))
    }

    fn is_preflight(&self) -> bool {
        self.header(":method").is_some_and(|method| method.eq_ignore_ascii_case(b"OPTIONS"))
            && self.header("origin").is_some()
            && self.header("access-control-request-method").is_some()
    }

    /// Every reading of an attribute, or every element if it is a list. None if it is absent.
    pub fn values<'v>(&'v self, attribute: &Attribute, scope: Scope<'v>) -> Values<'v> {
        let owned = |value: Option<Vec<u8>>| value.map(Cow::Owned).into_iter().collect();
        let name = |value: Option<Vec<u8>>| owned(value.filter(|name| !name.is_empty()));
        let metadata = |start: &[&str], steps: &[String]| {
            let steps = start.iter().copied().chain(steps.iter().map(String::as_str));
            self.source.metadata(&steps.collect::<Vec<_>>()).into_iter().map(Cow::Owned).collect()
        };
        match attribute {
            Attribute::Ip => {
                let addresses =
                    self.address().into_iter().chain(self.address().and_then(address::translated));
                addresses.map(|address| address_bytes(address).into()).collect()
            }
            Attribute::Method => owned(self.header(":method").map(<[u8]>::to_ascii_uppercase)),
            Attribute::Host => owned(self.header(":authority").map(uri::normalise_host)),
            Attribute::Path => {
                self.paths().iter().map(|path| Cow::Borrowed(path.as_ref())).collect()
            }
            Attribute::Endpoint => {
                scope.endpoint.map(|it| it.written.as_bytes().into()).into_iter().collect()
            }
            Attribute::PathVariable(name) => {
                let segments = self.variable(name, scope).into_iter();
                segments.map(|segment| percent_decode(segment).into()).collect()
            }
            Attribute::Route => name(self.source.route()),
            Attribute::Cluster => name(self.source.cluster()),
            Attribute::Principal => name(self.source.principal()),
            Attribute::Bearer => fields::bearer_tokens(self.headers("authorization")),
            Attribute::Header(name) => self.headers(name).map(Cow::Borrowed).collect(),
            Attribute::Query(name) => {
                let values = self
                    .parameters
                    .get_or_init(|| fields::parameters(self.target().1))
                    .get(name.as_bytes());
                values.into_iter().flatten().map(|value| fields::form_decode(value)).collect()
            }
            Attribute::Cookie(name) => {
                let values = self
                    .cookies
                    .get_or_init(|| fields::cookies(self.headers("cookie")))
                    .get(name.as_bytes());
                values.into_iter().flatten().map(|value| percent_decode(value).into()).collect()
            }
            Attribute::Jwt(steps) => {
                metadata(&[JWT_NAMESPACE, &self.policy.jwt_payload_key], steps)
            }
            Attribute::Metadata(steps) => metadata(&[], steps),
            Attribute::Body(steps) => scope
                .record
                .and_then(|record| record.get(steps))
                .map(Cow::Borrowed)
                .into_iter()
                .collect(),
        }
    }
}
