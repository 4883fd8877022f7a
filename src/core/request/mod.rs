//! From a request to what it owes each rule.

mod address;
pub mod body;
mod claim;
mod counter;
mod fields;
mod forwarded;
mod header_map;
mod json_rpc;
mod judging;
mod jwt;
mod key;
mod key_parts;
mod line_item;
mod matching;
pub mod metadata;
mod model;
mod model_paths;
mod pricing;

pub use claim::{Claim, Payment, RejectReason, Rejection};
pub use counter::Counter;
pub use header_map::HeaderMap;
pub use json_rpc::Calls;
pub use judging::Judgement;
pub use jwt::JWT_NAMESPACE;
pub use key::{Key, escaped};
pub use line_item::LineItem;
pub use matching::Scope;
pub use metadata::Metadata;
pub use pricing::whole_number;

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;

use percent_encoding::percent_decode;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::fields::Fields;
use crate::policy::{Attribute, Policy, Rule, address_bytes};
pub use crate::stored::names::CounterId;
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
    fn metadata(&self, steps: &[&str]) -> Metadata;
    /// `None` if the request has none.
    fn body(&self) -> Option<&body::Summary>;
}

/// Something about a request that shows a policy or its proxy to be set up wrongly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Warning<'a> {
    MissingKey(&'a Rule, &'a Attribute),
    /// A number with more digits than Envoy keeps.
    RoundedKey(&'a Rule, &'a Attribute),
    InvalidAnchor(&'a Rule, &'a Attribute),
    /// This header has an address that cannot be read.
    UnreadableAddress(&'a str),
    /// A rule needed a body that no body reader had read.
    UnreadBody,
}

type Values<'a> = SmallVec<[Cow<'a, [u8]>; 1]>;

/// What is costly to work out is kept, so that its cost does not grow with the number of rules.
pub struct Request<'a> {
    policy: &'a Policy,
    source: &'a dyn Source,
    address: OnceCell<Option<IpAddr>>,
    target: OnceCell<(&'a [u8], &'a [u8])>,
    paths: OnceCell<Values<'a>>,
    operation: OnceCell<model_paths::Operation>,
    parameters: OnceCell<Fields<'a>>,
    cookies: OnceCell<Fields<'a>>,
    hits: RefCell<matching::KnownHits>,
    /// By the rule's place, and whether it counts sharers. Only a request with a body has any.
    key_starts: RefCell<FxHashMap<(usize, bool), Rc<key_parts::KeyStart>>>,
    hashed_bytes: Cell<usize>,
    /// What stands for the body of a request that has none.
    query_as_form: OnceCell<body::Summary>,
    warnings: RefCell<Vec<Warning<'a>>>,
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
            operation: OnceCell::new(),
            parameters,
            cookies,
            hits: RefCell::default(),
            key_starts: RefCell::default(),
            hashed_bytes: Cell::new(0),
            query_as_form: OnceCell::new(),
            warnings: RefCell::default(),
        }
    }

    pub fn policy(&self) -> &'a Policy {
        self.policy
    }

    /// What judging it has shown.
    pub fn warnings(&self) -> Vec<Warning<'a>> {
        self.warnings.take()
    }

    fn warn(&self, warning: Warning<'a>) {
        let mut warnings = self.warnings.borrow_mut();
        // Only a batch has a rule judged twice.
        if !(self.policy.reads_body && warnings.contains(&warning)) {
            warnings.push(warning);
        }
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
        *self.address.get_or_init(|| {
            let peer = self.source.property(Property::PeerAddress);
            let headers = |name: &str| self.headers(name).collect();
            let client = address::find(peer.as_deref(), &self.policy.client_ip, headers);
            client.unreadable.into_iter().for_each(|it| self.warn(Warning::UnreadableAddress(it)));
            client.address
        })
    }

    /// Servers take the same fields from a query as from a form, so a GET cannot get round a rule.
    fn body(&self) -> Option<&body::Summary> {
        self.source.body().or_else(|| {
            let read = || body::read_query(self, self.wanted_body_fields(false));
            (!self.target().1.is_empty()).then(|| self.query_as_form.get_or_init(read))
        })
    }

    fn metadata(&self, attribute: &Attribute) -> Metadata {
        match attribute {
            Attribute::Jwt(steps) => jwt::claim(self, steps),
            Attribute::Metadata(steps) => {
                self.source.metadata(&steps.iter().map(String::as_str).collect::<Vec<_>>())
            }
            _ => Metadata::default(),
        }
    }

    fn paths(&self) -> &[Cow<'a, [u8]>] {
        self.paths.get_or_init(|| uri::path_readings(self.target().0))
    }

    fn is_method(&self, name: &str) -> bool {
        self.header(":method").is_some_and(|method| method.eq_ignore_ascii_case(name.as_bytes()))
    }

    fn is_preflight(&self) -> bool {
        self.is_method("OPTIONS")
            && self.header("origin").is_some()
            && self.header("access-control-request-method").is_some()
    }

    /// Every reading of an attribute, or every element if it is a list. None if it is absent.
    pub fn values<'v>(&'v self, attribute: &Attribute, scope: Scope<'v>) -> Values<'v> {
        let owned = |value: Option<Vec<u8>>| value.map(Cow::Owned).into_iter().collect();
        let name = |property| owned(self.source.property(property).filter(|name| !name.is_empty()));
        let headers = |name| self.headers(name).map(|value| value as &'v [u8]);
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
            Attribute::PathModel => self.path_models(),
            Attribute::Tier => Values::new(),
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
            Attribute::Jwt(_) | Attribute::Metadata(_) => {
                self.metadata(attribute).values.into_iter().map(Cow::Owned).collect()
            }
            Attribute::Body(steps) => scope
                .record
                .and_then(|record| record.get(steps))
                .map(Cow::Borrowed)
                .into_iter()
                .collect(),
        }
    }
}
