//! A request that is described on the command line, in a test case or in a log.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use weir_core::policy::{Attribute, Policy, shown};
use weir_core::request::body::{BodyReader, Summary};
use weir_core::request::{HeaderMap, JWT_NAMESPACE, Metadata, Property, Request, Scope, Source};

#[derive(clap::Args)]
#[command(next_help_heading = "Request")]
pub struct RequestFlags {
    /// The request's method
    #[arg(long, value_name = "M", default_value = "GET")]
    method: String,
    /// The request's path, with any query [default: /]
    #[arg(long, value_name = "P")]
    path: Option<String>,
    /// A header of the request
    #[arg(long, value_name = "'N: V'")]
    header: Vec<String>,
    /// Any other attribute, such as ip=203.0.113.7 or jwt.plan=pro; repeat a claim to make it a list
    #[arg(long, value_name = "NAME=VALUE")]
    attr: Vec<String>,
    /// The request's body: JSON, or a form if --header gives that content type
    #[arg(long, value_name = "TEXT")]
    body: Option<String>,
}

#[derive(Clone, Default)]
pub struct Described {
    headers: HeaderMap,
    properties: BTreeMap<Property, String>,
    /// Those that were given one by one.
    body_fields: BTreeMap<Vec<String>, Option<Vec<u8>>>,
    body: Option<Summary>,
    metadata: Vec<(Vec<String>, String)>,
    /// Those that were named, and are not there by default.
    named: Vec<Attribute>,
}

impl RequestFlags {
    pub fn names_only_a_client(&self) -> bool {
        self.path.is_none() && !(self.header.is_empty() && self.attr.is_empty())
    }

    pub fn request(&self, policy: &Policy) -> Result<Described> {
        let mut attributes = Vec::new();
        for header in &self.header {
            let (name, value) = header.split_once(':').context("--header must be 'NAME: VALUE'")?;
            attributes.push((format!("header.{}", name.trim()), value.trim().to_owned()));
        }
        for attribute in &self.attr {
            let (name, value) = attribute.split_once('=').context("--attr must be NAME=VALUE")?;
            attributes.push((name.to_owned(), value.to_owned()));
        }
        Described::new(&self.method, self.path.as_deref().unwrap_or("/").as_bytes()).with(
            &attributes,
            self.body.as_deref(),
            policy,
        )
    }
}

impl Described {
    pub fn new(method: &str, path: &[u8]) -> Self {
        let mut headers = HeaderMap::default();
        headers.add(":method", method.as_bytes());
        headers.add(":path", path);
        Self { headers, ..Self::default() }
    }

    /// One that a user has described, from 127.0.0.1 to localhost unless the attributes say otherwise.
    pub fn with(
        mut self,
        attributes: &[(String, String)],
        body: Option<&str>,
        policy: &Policy,
    ) -> Result<Self> {
        self.set_peer("127.0.0.1");
        self.replace(":authority", "localhost");
        for (name, value) in attributes {
            let attribute = parse_attribute(name)?;
            self.set(&attribute, value, policy)?;
            self.named.push(attribute);
        }
        // As Envoy would append it.
        let is_forwarded = self.headers.get("x-forwarded-for").next().is_some();
        if let Some(peer) =
            self.properties.get(&Property::PeerAddress).cloned().filter(|_| is_forwarded)
        {
            self.add("x-forwarded-for", &peer);
        }
        if let Some(text) = body {
            let request = Request::new(policy, &self);
            let mut reader = BodyReader::new(&request, request.wanted_body_fields(false));
            drop(request);
            reader.feed(text.as_bytes());
            self.body = Some(reader.finish(|| text.into()));
        }
        Ok(self)
    }

    /// Whether the user has said what it is.
    pub fn is_given(&self, attribute: &Attribute, policy: &Policy) -> bool {
        match attribute {
            Attribute::Ip | Attribute::Host | Attribute::Method | Attribute::Path => {
                self.named.contains(attribute)
            }
            _ => !Request::new(policy, self).values(attribute, self.scope()).is_empty(),
        }
    }

    /// With or without a port.
    pub fn set_peer(&mut self, address: &str) {
        self.set_property(Property::PeerAddress, address);
    }

    /// For its body, or the first element of a batch.
    pub fn scope(&self) -> Scope<'_> {
        Scope { endpoint: None, record: self.body.as_ref().and_then(|body| body.records().next()) }
    }

    pub fn set(&mut self, attribute: &Attribute, value: &str, policy: &Policy) -> Result<()> {
        let escaped = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        match attribute {
            Attribute::Ip => {
                // A client may be given as its prefix.
                let address =
                    value.parse::<IpNet>().map(|network| network.addr()).or(value.parse());
                let address: IpAddr = address
                    .ok()
                    .with_context(|| format!("`{}` is not an IP address", shown(value)))?;
                self.set_peer(&address.to_string());
            }
            Attribute::Method => self.replace(":method", value),
            Attribute::Host => self.replace(":authority", value),
            Attribute::Path => self.replace(":path", value),
            Attribute::Endpoint
            | Attribute::PathVariable(_)
            | Attribute::PathModel
            | Attribute::Tier => {
                bail!("`{attribute}` follows from the path; give --path")
            }
            Attribute::Cluster => self.set_property(Property::Cluster, value),
            Attribute::Body(steps) => {
                policy
                    .rules
                    .iter()
                    .flat_map(|rule| &rule.body_fields)
                    .for_each(|field| _ = self.body_fields.entry(field.clone()).or_default());
                self.body_fields.insert(steps.clone(), Some(value.into()));
                self.body = Some(Summary::of(self.body_fields.clone().into_iter().collect()));
            }
            Attribute::Route => self.set_property(Property::Route, value),
            Attribute::Principal => self.set_property(Property::Principal, value),
            Attribute::Bearer => self.add("authorization", &format!("Bearer {value}")),
            Attribute::Header(name) => self.add(name, value),
            Attribute::Cookie(name) => self.add("cookie", &format!("{name}={}", escaped(value))),
            Attribute::Query(name) => {
                let mut path = self.headers.get(":path").next().unwrap_or_default().to_vec();
                let separator = if path.contains(&b'?') { '&' } else { '?' };
                path.extend(format!("{separator}{}={}", escaped(name), escaped(value)).bytes());
                self.headers.set(":path", &path);
            }
            Attribute::Jwt(steps) => {
                let payload = [JWT_NAMESPACE.to_owned(), policy.jwt.payload_keys[0].clone()];
                self.metadata.push(([&payload, steps.as_slice()].concat(), value.to_owned()));
            }
            Attribute::Metadata(steps) => self.metadata.push((steps.clone(), value.to_owned())),
        }
        Ok(())
    }

    fn add(&mut self, name: &str, value: &str) {
        self.headers.add(name, value.as_bytes());
    }

    fn replace(&mut self, name: &str, value: &str) {
        self.headers.set(name, value.as_bytes());
    }

    fn set_property(&mut self, property: Property, value: &str) {
        self.properties.insert(property, value.to_owned());
    }
}

pub fn parse_attribute(name: &str) -> Result<Attribute> {
    name.parse().map_err(anyhow::Error::msg)
}

impl Source for Described {
    fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    fn property(&self, property: Property) -> Option<Vec<u8>> {
        self.properties.get(&property).cloned().map(String::into_bytes)
    }

    fn body(&self) -> Option<&Summary> {
        self.body.as_ref()
    }

    fn metadata(&self, steps: &[&str]) -> Metadata {
        let named = self.metadata.iter().filter(|(path, _)| path == steps);
        Metadata {
            values: named.map(|(_, value)| value.clone().into_bytes()).collect(),
            is_rounded: false,
        }
    }
}
