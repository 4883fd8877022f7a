//! A request that is described on the command line, in a test case or in a log.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use weir::policy::{Attribute, Policy};
use weir::request::body::{BodyReader, Summary};
use weir::request::{HeaderMap, JWT_NAMESPACE, Property, Request, Scope, Source};

#[derive(clap::Args)]
#[command(next_help_heading = "Request")]
pub struct RequestFlags {
    /// The request's method
    #[arg(long, value_name = "M", default_value = "GET")]
    method: String,
    /// The request's path, with any query
    #[arg(long, value_name = "P", default_value = "/")]
    path: String,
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

#[derive(Default)]
pub struct Described {
    headers: HeaderMap,
    properties: BTreeMap<Property, String>,
    /// Those that were given one by one.
    body_fields: BTreeMap<Vec<String>, Option<Vec<u8>>>,
    body: Option<Summary>,
    metadata: Vec<(Vec<String>, String)>,
}

impl RequestFlags {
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
        Described::new(&self.method, self.path.as_bytes()).with(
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
            self.set(&parse_attribute(name)?, value, policy)?;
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
            self.body = Some(reader.finish());
        }
        Ok(self)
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
                // An IPv6 client may be given as its prefix.
                let address = value.split('/').next().unwrap_or_default();
                ensure!(
                    address.parse::<std::net::IpAddr>().is_ok(),
                    "`{}` is not an IP address",
                    weir::policy::shown(value)
                );
                self.set_peer(address);
            }
            Attribute::Method => self.replace(":method", value),
            Attribute::Host => self.replace(":authority", value),
            Attribute::Path => self.replace(":path", value),
            Attribute::Endpoint | Attribute::PathVariable(_) => {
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
                let payload = [JWT_NAMESPACE.to_owned(), policy.jwt_payload_key.clone()];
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

    fn metadata(&self, steps: &[&str]) -> Vec<Vec<u8>> {
        let named = self.metadata.iter().filter(|(path, _)| path == steps);
        named.map(|(_, value)| value.clone().into_bytes()).collect()
    }
}
