//! From a request to what it owes each rule.

mod address;
mod claims;
mod counter;
mod fields;
mod matching;
pub mod metadata;

pub use claims::{Claim, Judgement, Objection, Rejection, whole_number};
pub use counter::{Counter, CounterId, Key};

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;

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
    fn principal(&self) -> Option<Vec<u8>>;
    /// Dynamic metadata as text, a list giving one value for each element.
    fn metadata(&self, steps: &[&str]) -> Vec<Vec<u8>>;
}

pub const JWT_NAMESPACE: &str = "envoy.filters.http.jwt_authn";

type Values<'a> = Vec<Cow<'a, [u8]>>;

pub struct Request<'a> {
    policy: &'a Policy,
    source: &'a dyn Source,
    address: OnceCell<Option<IpAddr>>,
    paths: OnceCell<Values<'a>>,
}

impl<'a> Request<'a> {
    pub fn new(policy: &'a Policy, source: &'a dyn Source) -> Self {
        Self { policy, source, address: OnceCell::new(), paths: OnceCell::new() }
    }

    pub fn headers(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let named = self.source.headers().iter().filter(move |(other, _)| other == name);
        named.map(|(_, value)| value.trim_ascii())
    }

    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers(name).next()
    }

    /// The path and the query.
    fn target(&self) -> (&'a [u8], &'a [u8]) {
        let (without_fragment, _) = uri::split_at(self.header(":path").unwrap_or_default(), b'#');
        uri::split_at(without_fragment, b'?')
    }

    fn address(&self) -> Option<IpAddr> {
        *self.address.get_or_init(|| {
            let peer = self.source.peer_address().and_then(|text| address::parse(&text));
            match self.policy.client_ip.trusted_proxies.as_slice() {
                [] => peer,
                trusted => address::behind_proxies(
                    peer,
                    &self.headers("x-forwarded-for").collect::<Vec<_>>(),
                    trusted,
                ),
            }
        })
    }

    fn is_preflight(&self) -> bool {
        self.header(":method").is_some_and(|method| method.eq_ignore_ascii_case(b"OPTIONS"))
            && self.header("origin").is_some()
            && self.header("access-control-request-method").is_some()
    }

    /// Every reading of an attribute, or every element if it is a list. None if it is absent.
    fn values<'v>(&'v self, attribute: &Attribute, endpoint: Option<&'v str>) -> Values<'v> {
        let owned = |value: Option<Vec<u8>>| value.map(Cow::Owned).into_iter().collect();
        let metadata = |start: &[&str], steps: &[String]| {
            let steps = start.iter().copied().chain(steps.iter().map(String::as_str));
            self.source.metadata(&steps.collect::<Vec<_>>()).into_iter().map(Cow::Owned).collect()
        };
        match attribute {
            Attribute::Ip => owned(self.address().map(address_bytes)),
            Attribute::Method => owned(self.header(":method").map(<[u8]>::to_ascii_uppercase)),
            Attribute::Host => owned(self.header(":authority").map(uri::normalise_host)),
            Attribute::Path => {
                let paths = self.paths.get_or_init(|| uri::path_readings(self.target().0));
                paths.iter().map(|path| Cow::Borrowed(path.as_ref())).collect()
            }
            Attribute::Endpoint => endpoint.map(|it| it.as_bytes().into()).into_iter().collect(),
            Attribute::Route => owned(self.source.route().filter(|name| !name.is_empty())),
            Attribute::Principal => owned(self.source.principal().filter(|name| !name.is_empty())),
            Attribute::Bearer => fields::bearer_tokens(self.headers("authorization")),
            Attribute::Header(name) => self.headers(name).map(Cow::Borrowed).collect(),
            Attribute::Query(name) => fields::parameters(self.target().1, name),
            Attribute::Cookie(name) => {
                fields::cookie(self.headers("cookie"), name).into_iter().collect()
            }
            Attribute::Jwt(steps) => {
                metadata(&[JWT_NAMESPACE, &self.policy.jwt_payload_key], steps)
            }
            Attribute::Metadata(steps) => metadata(&[], steps),
        }
    }
}

/// Whether several values are the elements of a list, and not rival readings.
fn has_elements(attribute: &Attribute) -> bool {
    matches!(attribute, Attribute::Jwt(_) | Attribute::Metadata(_))
}
