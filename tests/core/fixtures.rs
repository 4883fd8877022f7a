//! Stand-ins for what Envoy supplies, and the settings of the property tests.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use proptest::test_runner::{Config, RngSeed};
use weir_core::cache::Shared;
use weir_core::policy::Policy;
use weir_core::request::body::{BodyReader, Summary};
use weir_core::request::{Claim, HeaderMap, Judgement, Metadata, Property, Request, Source};
use weir_core::time::{Micros, Monotonic, Now, Wall};

use crate::support::yaml;

/// 2026-01-01T00:00:00Z.
pub const START: Micros = 1_767_225_600_000_000;

pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

/// The same cases on every run, unless `make fuzz` asks for others and more.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases: setting("PROPERTY_CASES").map_or(cases, |cases| cases as u32),
        rng_seed: RngSeed::Fixed(setting("PROPERTY_SEED").unwrap_or(1)),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::default()
    }
}

pub fn at(time: Micros) -> Now {
    Now { monotonic: Monotonic(time), wall: Wall(START + time) }
}

#[track_caller]
pub fn policy(text: &str) -> Policy {
    Policy::from_value(&yaml(text)).unwrap_or_else(|faults| panic!("{faults:#?}"))
}

/// A policy of one rule, with these fields besides its name.
#[track_caller]
pub fn rule(fields: &str) -> Policy {
    policy(&format!("{{domain: test, rules: {{name: rule, {fields}}}}}"))
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub headers: HeaderMap,
    pub peer: Vec<u8>,
    /// The route, the principal, and any metadata.
    pub others: Vec<Vec<u8>>,
    pub body: Option<Summary>,
}

pub fn request(path: impl AsRef<[u8]>) -> Facts {
    Facts::default().from("192.0.2.1:5000").with(":method", "GET").with(":path", path)
}

impl Facts {
    pub fn with(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        if name.starts_with(':') {
            self.headers.remove(name);
        }
        self.headers.add(name, value.as_ref());
        self
    }

    pub fn from(self, peer: &str) -> Self {
        Self { peer: peer.into(), ..self }
    }

    /// As the body reader leaves it, having been given pieces of `chunk` bytes.
    pub fn with_body(self, policy: &Policy, body: &[u8], chunk: usize) -> Self {
        let request = Request::new(policy, &self);
        let mut reader = BodyReader::new(&request, request.wanted_body_fields(false));
        drop(request);
        body.chunks(chunk).for_each(|chunk| reader.feed(chunk));
        Self { body: Some(reader.finish(|| body.to_vec())), ..self }
    }

    /// What the policy's first rule makes of it.
    pub fn judged(&self, policy: &Policy) -> Judgement {
        let mut first = None;
        Request::new(policy, self)
            .judge_all(Wall(START), |_, judgement| _ = first.get_or_insert(judgement));
        first.unwrap_or(Judgement::NoMatch)
    }

    pub fn claims(&self, policy: &Policy) -> Vec<Claim> {
        Request::new(policy, self).claims(Wall(START)).0
    }

    #[track_caller]
    pub fn claim(&self, policy: &Policy) -> Claim {
        self.claims(policy).into_iter().next().expect("a rule applies")
    }
}

impl Source for Facts {
    fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    fn property(&self, property: Property) -> Option<Vec<u8>> {
        if property == Property::PeerAddress { Some(&self.peer) } else { self.others.first() }
            .cloned()
    }

    fn body(&self) -> Option<&Summary> {
        self.body.as_ref()
    }

    fn metadata(&self, _steps: &[&str]) -> Metadata {
        Metadata { values: self.others.clone(), is_rounded: false }
    }
}

pub type Cells = BTreeMap<String, (Vec<u8>, u32)>;

/// Shared data in which every seventh swap loses a race.
#[derive(Clone, Default)]
pub struct Memory {
    pub cells: Rc<RefCell<Cells>>,
    swaps: Rc<RefCell<u32>>,
}

impl Memory {
    pub fn bytes(&self) -> usize {
        self.cells.borrow().values().map(|(bytes, _)| bytes.len()).sum()
    }
}

impl Shared for Memory {
    fn get(&self, cell: &str) -> (Vec<u8>, Option<u32>) {
        self.cells
            .borrow()
            .get(cell)
            .map_or((Vec::new(), None), |(bytes, version)| (bytes.clone(), Some(*version)))
    }

    fn swap(&self, cell: &str, bytes: &[u8], version: Option<u32>) -> bool {
        let swaps = self.swaps.replace_with(|swaps| *swaps + 1);
        let wins = swaps % 7 != 6 && self.get(cell).1 == version;
        if wins {
            self.cells.borrow_mut().insert(cell.to_owned(), (bytes.to_vec(), swaps));
        }
        wins
    }
}
