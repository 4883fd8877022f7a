//! A worker's running total for an account, as it is handed to a successor or written to the log.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::limit::{AccountTerms, Units};
use crate::time::{DAY, RedisTime, Span};

/// What stands before the debts in a line of the log.
pub const LOG_PREFIX: &str = "debts for weir settle: ";
/// With more, a container runtime would split the line.
pub const DEBTS_PER_LINE: usize = 64;
/// For this long after Redis last confirmed a total, it is sure to remember that total.
pub const MAX_AGE: Span = Span(7 * DAY);
const CHECKSUM_BYTES: usize = 6;

/// What one worker has admitted for one client in one window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Total {
    pub id: i64,
    /// Redis ignores a total whose number is below that of the one it has.
    pub sequence: i64,
    /// A time in the window.
    pub at: RedisTime,
    pub settled: Units,
    pub held: Units,
}

/// A total, with all that it takes to state it to Redis under another version of the policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Debt {
    /// Names the rule's books.
    pub account: u64,
    pub client: u128,
    /// Empty in the log.
    pub label: Vec<u8>,
    /// These two can come from the request.
    pub limit: i64,
    pub terms: AccountTerms,
    pub total: Total,
    /// When Redis last confirmed the total, or else when it began.
    pub confirmed_at: RedisTime,
    /// Whether someone else may still state it, so that Redis must not forget it early.
    pub may_be_repeated: bool,
}

pub fn to_text(debts: &[Debt]) -> String {
    let mut bytes = postcard::to_allocvec(debts).unwrap_or_default();
    bytes.extend(Sha256::digest(&bytes).iter().take(CHECKSUM_BYTES));
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// `None` if the text has been cut or changed.
pub fn from_text(text: &str) -> Option<Vec<Debt>> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
    let (debts, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    postcard::from_bytes(debts).ok().filter(|_| Sha256::digest(debts).starts_with(checksum))
}
