//! What the workers of a process share: the cells' names, and their values, which are in postcard's
//! encoding. A cell with only a number for its name is one of the burst cache's [sets](super::set).

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::names::Digest;
use crate::limit::{Op, Owner};
use crate::time::{Monotonic, RedisTime};

/// A [`Status`].
pub const STATUS: &str = "board";
/// A [`Status`] for each shard after the first, of which only the fields about outages are used.
pub const SHARD_STATUSES: &str = "boards";
/// A cluster's [`Topology`].
pub const TOPOLOGY: &str = "shards";
/// The [`Canaries`].
pub const CANARIES: &str = "canaries";
/// The [debts](super::debts::Debt) of accounts that replaced policies have left.
pub const TOTALS: &str = "totals";
/// A [`Schedule`].
pub const SCHEDULE: &str = "turns";
/// The [`Pauses`].
pub const PAUSES: &str = "pauses";
/// The [`Adjustment`]s that replaced policies have left.
pub const HANDOVER: &str = "handover";
/// The [`Debtors`] that they have left.
pub const DEBTORS: &str = "debtors";
/// A [`ReplyIndex`]. With a number after it, a page of reports.
pub const REPLIES: &str = "journal";
/// The [`Places`].
pub const PLACES: &str = "clusters";
/// Whether `store: local` was the first to use a place.
pub const FIRST_STORE: &str = "store";
/// The warnings that have been logged, as a policy's digest and a number.
pub const WARNINGS: &str = "remarks";
/// A hash of the policy that was loaded last.
pub const NEWEST: &str = "newest";
/// The names of the filters that have the domain.
pub const FILTERS: &str = "filters";

/// The number of one of the cache's sets.
pub type SetId = u32;

/// What the workers tell each other about Redis.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// This process's name among the replicas.
    pub proxy: Owner,
    pub replicas: i64,
    /// When a probe last failed, during an outage.
    pub failed_at: Option<Monotonic>,
    /// How many times Redis has come back, or been found to have lost data.
    pub recoveries: u32,
    /// How many times a replaced policy has left work for its successor.
    pub handovers: u32,
    /// The causes logged in this outage, a bit for each.
    pub logged: u32,
    /// When each cause was last logged outside an outage.
    pub mentioned_at: Vec<Option<Monotonic>>,
}

/// Which worker sends each heartbeat, and what the process has learnt from them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    /// Since when Redis has had a heartbeat every second, and so has had time to count all the proxies.
    pub unbroken_since: Monotonic,
    pub last_heartbeat: Monotonic,
    pub next_survey: Monotonic,
    /// Each policy of the domain has a heartbeat of its own.
    pub policies: Vec<Scheduled>,
    /// This field means nothing.
    pub reserved: Vec<Canary>,
}

/// The heartbeats of one policy.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Scheduled {
    pub listing: Listing,
    pub next: Monotonic,
    pub loaded_at: Monotonic,
    pub last_request: Monotonic,
    pub has_capabilities: bool,
}

/// One policy on one proxy. Redis's roster has it too, as a JSON list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub proxy: Owner,
    pub policy: Digest,
    pub version: String,
    pub name: String,
}

/// A key that each heartbeat renews. If it is not as it was left, Redis has lost data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Canary {
    pub since: RedisTime,
    pub renewed: RedisTime,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Canaries {
    /// What each number of heartbeat last found, with the latest first.
    pub found: Vec<(usize, Canary)>,
    /// When each shard was last found to have lost data.
    pub losses: Vec<(usize, Monotonic)>,
}

/// Which shard of a Redis Cluster has which hash slots.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    /// Whether Redis has answered. It may have said that it has no map to give.
    pub is_known: bool,
    /// A shard keeps its place here through a failover. One that has left the cluster has no slots.
    pub shards: Vec<Shard>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    /// The address of its primary.
    pub address: String,
    /// The first and last of each range, in order.
    pub slots: Vec<(u16, u16)>,
    /// The number of a heartbeat whose keys are in one of those slots.
    pub probe: usize,
}

/// What operators have paused, as the process last heard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pauses {
    /// The digest of each paused rule's name, and when its pause ends.
    pub subjects: Vec<(Digest, Monotonic)>,
    pub heard: Option<(Monotonic, RedisTime)>,
}

/// A refund, a release or an excess cost that Redis has yet to hear of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Adjustment {
    pub identity: u128,
    pub digest: u128,
    pub plain_key: Vec<u8>,
    pub limit: i64,
    pub capacity: i64,
    pub op: Op,
    pub expires: Monotonic,
}

/// Where the burst cache has debts.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Debtors {
    /// The low bits of their rules' identities.
    pub rules: BTreeSet<u64>,
    pub sets: BTreeSet<SetId>,
}

/// The places that a domain has been used with in this process.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Places {
    pub names: Vec<String>,
    /// This byte means nothing.
    pub reserved: bool,
}

/// Pages are numbered for ever, and share their cells in a ring. Each begins with its number.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplyIndex {
    pub unflushed: Range<u64>,
    /// The size of those pages.
    pub bytes: usize,
    pub leased_until: Option<Monotonic>,
}

/// One for each field that was wanted, if it is there.
pub type Values = Vec<Option<Vec<u8>>>;

/// What the body reader has found. It is no cell, but a note on a request, for a filter that may be of another
/// release.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub fields: Vec<Vec<String>>,
    /// Each has a value for each field, and how often it comes in a batch.
    pub records: Result<Vec<(Values, u32)>, Unreadable>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unreadable {
    TooLarge,
    Encoded,
    Malformed,
    Ambiguous,
    /// No body reader ran before the filter, or it could not see the body.
    NotRead,
}
