//! From the text of a policy to validated types.

mod attribute;
mod condition;
mod document;
pub mod fields;
mod identity;
mod index;
mod lint;
mod node;
mod read;
mod refusal;
mod rule;
mod scalar;

pub use attribute::Attribute;
pub use condition::{Clause, Condition, Place, Test, address_bytes};
pub use document::{Document, MAX_POLICY_BYTES};
pub use identity::{Identity, metric_word};
pub use index::Index;
pub use node::{Finding, nearest};
pub use refusal::{Cors, HeaderStyle, Refusal};
pub use rule::{
    Amount, KeyPart, LocalShare, OnMissingKey, OnRedisError, Override, Plan, ResponseCost, Rule,
    RuleId, Settings, UsageIn,
};

use std::rc::Rc;

use ipnet::IpNet;
use serde_json::Value;

use crate::time::Span;

pub struct Policy {
    pub domain: String,
    pub store: Store,
    pub redis: RedisSettings,
    pub local: LocalSettings,
    pub client_ip: ClientIp,
    pub jwt_payload_key: String,
    pub rules: Vec<Rc<Rule>>,
    /// Finds the rules whose `match` may hold.
    pub index: Index,
    pub warnings: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Redis,
    Local,
}

#[derive(Clone)]
pub struct RedisSettings {
    pub envoy_cluster: String,
    pub timeout: Span,
    pub sharded: bool,
}

#[derive(Clone)]
pub struct LocalSettings {
    pub max_keys: usize,
    pub replicas: Option<i64>,
}

#[derive(Clone)]
pub struct ClientIp {
    pub trusted_proxies: Vec<IpNet>,
    pub ipv6_prefix: u8,
}

impl Store {
    const CHOICES: [(&str, Self); 2] = [("redis", Self::Redis), ("local", Self::Local)];
}

impl Policy {
    /// Of every counter that it can make.
    pub fn identities(&self) -> impl Iterator<Item = &Identity> {
        self.rules.iter().map(|rule| &rule.identity)
    }

    /// All that is needed to see open requests through, since those hold their own rules.
    pub fn without_rules(&self) -> Self {
        Self {
            domain: self.domain.clone(),
            redis: self.redis.clone(),
            local: self.local.clone(),
            client_ip: self.client_ip.clone(),
            jwt_payload_key: self.jwt_payload_key.clone(),
            rules: Vec::new(),
            index: Index::default(),
            warnings: Vec::new(),
            ..*self
        }
    }

    /// Reads what Envoy hands to the filter.
    pub fn from_json(text: &[u8]) -> Result<Self, Vec<Finding>> {
        Self::from_value(&document::parse_json(text).map_err(|fault| vec![fault])?)
    }

    /// Fails with every fault that it finds.
    pub fn from_value(document: &Value) -> Result<Self, Vec<Finding>> {
        read::policy(document)
    }
}
