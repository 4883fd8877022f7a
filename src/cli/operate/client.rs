//! Finds the client that an operator means.

use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use ipnet::IpNet;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use weir_core::policy::{Attribute, KeyPart, Literal, Policy, Rule, Store, Window, shown};
use weir_core::request::{Claim, Counter, Key, RejectReason, Request, Scope};

use crate::input::described::{Described, parse_attribute};
use crate::output;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Client")]
pub struct ClientFlags {
    /// One for each part of the rule's key, in order; '' for an absent one. For a firstOf, write
    /// ATTRIBUTE=VALUE unless it is the first
    #[arg(value_name = "VALUE", allow_negative_numbers = true)]
    pub values: Vec<String>,
    /// In place of values: the client as `weir top` or the access log writes it
    #[arg(long, value_name = "CLIENT", allow_hyphen_values = true, conflicts_with = "values")]
    pub client: Option<String>,
}

impl ClientFlags {
    /// What `request` would claim of the rule, if it were this client's.
    pub fn claims(
        &self,
        policy: &Policy,
        rule: &Rc<Rule>,
        mut request: Described,
    ) -> Result<Vec<Claim>> {
        ensure!(
            rule.store == Store::Redis,
            "`{}` has `store: local`, so Redis knows nothing of its clients",
            rule.name
        );
        let given = self.client.as_deref().map(|text| written_key(rule, text)).transpose()?;
        let words = self.client.iter().filter(|_| rule.show_key).flat_map(|text| text.split(','));
        for (part, word) in rule.key.iter().zip(words) {
            if let (Attribute::Ip, value) = choose(part, word) {
                check_network(part, policy, value)?;
            }
        }
        let endpoint = if given.is_some() { None } else { self.fill(&mut request, policy, rule)? };
        let (scope, request) =
            (Scope { endpoint, ..request.scope() }, Request::new(policy, &request));
        let uncounted =
            |reason: RejectReason| anyhow!("the rule counts nothing for a request that {reason}");
        let key = match given {
            Some(key) => key,
            None => request
                .key_under(rule, scope)
                .map_err(uncounted)?
                .context("the rule skips requests that lack its key")?,
        };
        request.claims_under(rule, &key, scope, output::wall_clock()).map_err(uncounted)
    }

    /// One for each of the rule's periods, whichever override the client is under.
    pub fn counters(
        &self,
        policy: &Policy,
        rule: &Rc<Rule>,
        request: Described,
    ) -> Result<Vec<Counter>> {
        let Counter { key, quota, .. } =
            Rc::unwrap_or_clone(self.claims(policy, rule, request)?.swap_remove(0).counter);
        Ok(rule.windows.iter().map(|window| Counter::new(rule, window, &key, quota)).collect())
    }

    pub fn counter(
        &self,
        policy: &Policy,
        rule: &Rc<Rule>,
        window: &Rc<Window>,
    ) -> Result<Counter> {
        let key = &self.claims(policy, rule, any_request())?.swap_remove(0).counter.key;
        Ok(Counter::new(rule, window, key, rule.usual_quota(window, output::wall_clock())))
    }

    pub fn is_given(&self) -> bool {
        self.client.is_some() || !self.values.is_empty()
    }

    /// Gives the request the values, and gives the endpoint that they mean.
    fn fill<'a>(
        &self,
        request: &mut Described,
        policy: &Policy,
        rule: &'a Rule,
    ) -> Result<Option<&'a Literal>> {
        let names = rule.key.iter().map(|part| {
            part.first_of.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
        });
        ensure!(
            self.values.len() == rule.key.len(),
            "the key of `{}` is [{}], so it needs {} value(s), not {}",
            rule.name,
            names.collect::<Vec<_>>().join(", "),
            rule.key.len(),
            self.values.len()
        );
        let (mut endpoint, mut variables) = (None, Vec::new());
        for (part, value) in rule.key.iter().zip(&self.values) {
            match choose(part, value) {
                (_, "") => {}
                (Attribute::Endpoint, template) => endpoint = Some(known_endpoint(rule, template)?),
                (Attribute::PathVariable(name), value) => variables.push((name.as_str(), value)),
                (Attribute::Ip, value) => {
                    check_network(part, policy, value)?;
                    request.set(&Attribute::Ip, value, policy)?
                }
                (attribute, value) => request.set(attribute, value, policy)?,
            }
        }
        if variables.is_empty() {
            return Ok(endpoint);
        }
        let has_all = |it: &&Literal| variables.iter().all(|(name, _)| it.variable(name).is_some());
        let template = endpoint
            .or(rule.matches.endpoints().find(has_all))
            .context("no one template of the rule has all those variables")?;
        request.set(&Attribute::Path, &filled(template, &variables), policy)?;
        Ok(Some(template))
    }
}

/// For a command that is told nothing of a request but its client.
pub fn any_request() -> Described {
    Described::new("GET", b"/")
}

fn written_key(rule: &Rule, text: &str) -> Result<Key> {
    Key::from_text(rule, text.trim()).with_context(|| match rule.shared_with_spring() {
        Some(_) => "Spring's keys cannot be found from a digest; give the value itself".to_owned(),
        None => format!("`{}` is not a client of `{}` as `weir top` writes it; for the key's own values, leave --client out", shown(text), rule.name),
    })
}

/// A network must be no more than one client.
fn check_network(part: &KeyPart, policy: &Policy, text: &str) -> Result<()> {
    let Ok(network) = text.parse::<IpNet>() else { return Ok(()) };
    let prefix = match network {
        IpNet::V4(_) => part.ipv4_prefix.unwrap_or(32),
        IpNet::V6(_) => part.ipv6_prefix.unwrap_or(policy.client_ip.ipv6_prefix),
    };
    ensure!(
        network.prefix_len() >= prefix,
        "{network} is many clients, since the rule counts each /{prefix} by itself; name one, or refuse them all with an override that has `limit: 0`"
    );
    Ok(())
}

/// A path that fits the template, and gives its variables these values.
fn filled(template: &Literal, variables: &[(&str, &str)]) -> String {
    let fill = |path: String, (name, value): &(&str, &str)| {
        path.replace(
            &format!("{{{name}}}"),
            &utf8_percent_encode(value, NON_ALPHANUMERIC).to_string(),
        )
    };
    variables.iter().fold(template.written.clone(), fill)
}

fn choose<'a>(part: &'a KeyPart, text: &'a str) -> (&'a Attribute, &'a str) {
    let named =
        text.split_once('=').filter(|_| part.first_of.len() > 1).and_then(|(name, value)| {
            let attribute = parse_attribute(name).ok()?;
            Some((part.first_of.iter().find(|choice| **choice == attribute)?, value))
        });
    named.unwrap_or((&part.first_of[0], text))
}

fn known_endpoint<'a>(rule: &'a Rule, template: &str) -> Result<&'a Literal> {
    rule.matches.endpoints().find(|it| it.written == template).with_context(|| {
        let known: Vec<&str> = rule.matches.endpoints().map(|it| it.written.as_str()).collect();
        format!("`{template}` is not an endpoint of the rule, which has {}", known.join(", "))
    })
}
