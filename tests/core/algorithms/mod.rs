//! Each algorithm's two versions, one in Rust and one in Lua on real Redis, against known answers,
//! each other, and naive models.

mod accounts;
mod bans;
mod known_answers;
mod models;
mod traces;

use weir_core::limit::{Algorithm, Op, Owner, Quota, Reading, Tally, Units};
use weir_core::redis::call::{Call, Item, Reply, Status};
use weir_core::redis::{Script, resp};
use weir_core::time::Micros;

use crate::support::Redis;

/// It takes the time from the key `now`.
fn on_virtual_clock(script: Script) -> String {
    format!(
        "local redis = (function(...)\n{}end)(redis)\n{}",
        include_str!("clock.lua"),
        script.source
    )
}

/// What an operation did to a counter.
#[derive(Debug, PartialEq)]
pub struct Step {
    pub passed: bool,
    pub used: i64,
    pub reading: Reading,
    /// For a take that passed.
    pub receipt: i64,
    pub turn: Micros,
}

/// One counter, kept in Rust and in Redis. Every operation must have the same effect on both.
pub struct Twins {
    algorithm: Algorithm,
    state: Vec<i64>,
    name: String,
    script: Script,
    connection: redis::Connection,
}

impl Twins {
    pub fn new(algorithm: Algorithm, redis: &Redis) -> Self {
        let source = on_virtual_clock(Script::assemble(0));
        let mut connection = redis.connect().unwrap();
        let sha1 = redis::cmd("SCRIPT").arg("LOAD").arg(&source).query(&mut connection).unwrap();
        Self {
            algorithm,
            state: Vec::new(),
            name: fastrand::u64(..).to_string(),
            script: Script { source, sha1 },
            connection,
        }
    }

    #[track_caller]
    pub fn apply(&mut self, quota: &Quota, op: Op, now: Micros) -> Step {
        let mut tally = Tally::open(self.algorithm, &self.state, quota, now).unwrap();
        let passed = tally.apply(op);
        if tally.changed() {
            self.state = tally.state().to_vec();
        }
        if let Op::Refund { .. } = op {
            // It keeps the rate that was stored, so it is read as the next request would read it.
            tally = Tally::open(self.algorithm, &self.state, quota, now).unwrap();
        }
        let (status, state) = self.in_lua(quota, op, now);
        let in_lua = step(
            &Tally::open(self.algorithm, &state, quota, now).unwrap(),
            status == Status::Done,
            op,
        );
        assert_eq!(
            step(&tally, passed, op),
            in_lua,
            "Rust, then Lua: {op:?} at {now} under {quota:?}"
        );
        in_lua
    }

    #[track_caller]
    pub fn take(&mut self, quota: &Quota, cost: i64, now: Micros) -> Step {
        self.apply(
            quota,
            Op::Take { cost: Units(cost), owner: Owner(fastrand::i64(1..1 << 52)) },
            now,
        )
    }

    /// Whether a take would pass, without making it.
    pub fn would_pass(&self, quota: &Quota, cost: i64, now: Micros) -> bool {
        Tally::open(self.algorithm, &self.state, quota, now).unwrap().fits(Units(cost))
    }

    pub fn state_length(&self) -> usize {
        self.state.len()
    }

    fn in_lua(&mut self, quota: &Quota, op: Op, now: Micros) -> (Status, Vec<i64>) {
        let (mut call, mut bytes) =
            (Call::default(), redis::cmd("SET").arg("now").arg(now).get_packed_command());
        call.push(&Item::alone(self.algorithm, self.name.as_bytes(), quota, op));
        call.write(&mut bytes, &self.script, false);
        let replies =
            redis::ConnectionLike::req_packed_commands(&mut self.connection, &bytes, 1, 1).unwrap();
        let redis::Value::BulkString(reply) = &replies[0] else { panic!("{replies:?}") };
        let Reply::Ran { mut results, .. } = Reply::read(&resp::Value::Bulk(reply), 1) else {
            panic!("{reply:?}")
        };
        let outcome = results.remove(0);
        assert_ne!(outcome.status, Status::BadKey);
        (outcome.status, outcome.state.to_vec())
    }
}

fn step(tally: &Tally, passed: bool, op: Op) -> Step {
    let cost = if let Op::Take { cost, .. } = op { cost } else { Units::ZERO };
    let (receipt, turn) =
        if passed && cost.0 > 0 { (tally.receipt().0, tally.until_turn(cost).0) } else { (0, 0) };
    Step { passed, used: tally.used(), reading: tally.reading(cost), receipt, turn }
}
