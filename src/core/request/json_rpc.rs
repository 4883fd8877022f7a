//! The calls in a JSON-RPC request, which a refusal must answer one by one.

use super::Request;
use crate::policy::body_fields::{ID, METHOD};

/// A batch can repeat one call any number of times, so its answers need a bound of their own.
const MAX_ANSWER_BYTES: usize = 2 << 20;
/// Roughly, besides the ID.
const ANSWER_BYTES: usize = 256;

pub struct Calls {
    /// As JSON. Notifications have none, and nor do answers to the server's own calls.
    pub ids: Vec<String>,
    pub is_batch: bool,
}

impl Request<'_> {
    /// `None` if its body is no JSON-RPC, or has not been read as that.
    pub fn json_rpc_calls(&self) -> Option<Calls> {
        let body = self.source.body().filter(|body| body.has(ID))?;
        body.records().find(|it| it.own(METHOD).or(it.own(ID)).is_some())?;
        let ids = body
            .records()
            .filter(|it| it.own(METHOD).is_some())
            .flat_map(|record| record.own(ID).into_iter().cycle().take(record.repeats() as usize));
        let mut room = MAX_ANSWER_BYTES;
        let fits = |id: &&[u8]| {
            room.checked_sub(id.len() + ANSWER_BYTES).map(|left| room = left).is_some()
        };
        let ids = ids.take_while(fits).map(|id| String::from_utf8_lossy(id).into_owned());
        Some(Calls { ids: ids.collect(), is_batch: body.is_batch() })
    }
}
