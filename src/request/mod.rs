//! From a request to what it owes each rule.

mod address;
pub mod body;
mod claims;
mod counter;
pub mod digest;
mod fields;
pub mod header_map;
mod key;
mod key_parts;
mod matching;
pub mod metadata;
mod small_map;

pub use claims::{Claim, Judgement, Objection, Payment, Rejection, whole_number};
pub use counter::{Counter, CounterId};
pub use header_map::HeaderMap;
pub use key::Key;
pub use matching::Scope;

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::net::IpAddr;

use percent_encoding::percent_decode;
use smallvec::SmallVec;

use self::fields::Fields;
use crate::policy::{Attribute, Policy, address_bytes};
use crate::uri;

/// What a proxy knows of a request besides its headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Property {
    /// With or without a port.
    PeerAddress,
    Route,
    Cluster,
    Principal,
}

/// Where a request's facts come from. Each is asked for only if the policy uses it.
pub trait Source {
    fn headers(&self) -> &HeaderMap;
    fn property(&self, property: Property) -> Option<Vec<u8>>;
    /// Dynamic metadata as text, a list giving one value for each element.
    fn metadata(&self, steps: &[&str]) -> Vec<Vec<u8>>;
    /// `None` if the request has none.
    fn body(&self) -> Option<&body::Summary>;
}

pub const JWT_NAMESPACE: &str = "envoy.filters.http.jwt_authn";

type Values<'a> = SmallVec<[Cow<'a, [u8]>; 1]>;

/// What is costly to work out is kept, so that its cost does not grow with the number of rules.
pub struct Request<'a> {
    policy: &'a Policy,
    source: &'a dyn Source,
    address: OnceCell<Option<IpAddr>>,
    target: OnceCell<(&'a [u8], &'a [u8])>,
    paths: OnceCell<Values<'a>>,
    parameters: OnceCell<Fields<'a>>,
    cookies: OnceCell<Fields<'a>>,
    hits: RefCell<matching::KnownHits>,
    has_unread_body: Cell<bool>,
}

impl<'a> Request<'a> {
    pub fn new(policy: &'a Policy, source: &'a dyn Source) -> Self {
        let (parameters, cookies) = Default::default();
        Self {
            policy,
            source,
            address: OnceCell::new(),
            target: OnceCell::new(),
            paths: OnceCell::new(),
            parameters,
            cookies,
            hits: RefCell::default(),
            has_unread_body: Cell::new(false),
        }
    }

    /// Whether judging it has called for a body that no body reader had read.
    pub fn has_unread_body(&self) -> bool {
        self.has_unread_body.get()
    }

    #[inline]
    pub fn headers(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.source.headers().get(name).map(<[u8]>::trim_ascii)
    }

    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers(name).next()
    }

    /// The path and the query.
    pub fn target(&self) -> (&'a [u8], &'a [u8]) {
        *self.target.get_or_init(|| {
            let (without_fragment, _) =
                uri::split_at(self.header(":path").unwrap_or_default(), b'#');
            uri::split_at(without_fragment, b'?')
        })
    }

    fn address(&self) -> Option<IpAddr> {
        let find = || {
            address::find(
                self.source.property(Property::PeerAddress).as_deref(),
                &self.policy.client_ip,
                |name| self.headers(name).collect(),
            )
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
        let name = |property| owned(self.source.property(property).filter(|name| !name.is_empty()));
        let headers = |name| self.headers(name).map(|value| value as &'v [u8]);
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
            Attribute::Route => name(Property::Route),
            Attribute::Cluster => name(Property::Cluster),
            Attribute::Principal => name(Property::Principal),
            Attribute::Bearer => fields::bearer_tokens(headers("authorization")),
            Attribute::Header(name) => headers(name).map(Cow::Borrowed).collect(),
            Attribute::Query(name) => {
                let parameters =
                    self.parameters.get_or_init(|| fields::parameters(self.target().1));
                parameters.get(name).map(|value: &'v [u8]| fields::form_decode(value)).collect()
            }
            Attribute::Cookie(name) => {
                let cookies = self.cookies.get_or_init(|| fields::cookies(self.headers("cookie")));
                cookies.get(name).take(1).map(|value| percent_decode(value).into()).collect()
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
