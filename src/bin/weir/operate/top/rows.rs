//! Reads how a batch of counters and bans stand, in one round trip and with no script.

use anyhow::Result;
use redis::{FromRedisValue, Pipeline, Value};
use weir::limit::{Algorithm, Quota, Tally};
use weir::redis::keys;
use weir::redis::values::{self, ClientLimit};
use weir::request::Counter;
use weir::time::{RedisTime, Span};

use super::allowances::Allowances;
use crate::operate::connection::Connection;
use crate::operate::scan::Kind;

pub struct Row {
    pub counter: Counter,
    pub used: i64,
    /// Whether the counter's quota is.
    pub is_guessed: bool,
    /// How long it has left.
    pub ban: Option<Span>,
}

impl Row {
    /// The share that is used. A ban outranks any.
    pub fn rank(&self) -> f64 {
        if self.ban.is_some() {
            f64::INFINITY
        } else {
            self.used as f64 / self.counter.quota.capacity.max(1) as f64
        }
    }

    pub fn is_refused(&self) -> bool {
        self.ban.is_some()
            || self.used + self.counter.rule.plan.cost.usual().max(1) > self.counter.quota.capacity
    }
}

/// Leaves out keys that have expired, moved or been spoilt meanwhile.
pub fn read(
    node: &mut Connection,
    now: RedisTime,
    mut found: Vec<(Counter, Kind)>,
    allowances: &Allowances,
) -> Result<Vec<Row>> {
    found.retain(|(_, kind)| *kind != Kind::Limit);
    let mut pipeline = Pipeline::with_capacity(found.len());
    let lengths: Vec<usize> =
        found.iter().map(|(counter, kind)| ask(&mut pipeline, counter, *kind, now)).collect();
    let mut replies = node.query_all(&pipeline)?.into_iter();
    let rows = found.into_iter().zip(lengths).filter_map(|((counter, kind), length)| {
        let own: Vec<Value> = replies.by_ref().take(length).collect();
        match kind {
            Kind::Ban => {
                let left = RedisTime(*values::unpack(bytes(&own[0])?)?.first()?) - now;
                (left > Span::ZERO).then_some(Row {
                    counter,
                    used: 0,
                    is_guessed: false,
                    ban: Some(left),
                })
            }
            _ => usage(counter, &own, now, allowances),
        }
    });
    Ok(rows.collect())
}

/// Gives the number of commands.
fn ask(pipeline: &mut Pipeline, counter: &Counter, kind: Kind, now: RedisTime) -> usize {
    let (before, name, algorithm) =
        (pipeline.len(), keys::counter_name(counter), counter.rule.algorithm());
    if kind == Kind::Ban {
        pipeline.get(keys::ban_name(counter).unwrap_or_default());
        return 1;
    } else if algorithm.leases() {
        pipeline.zcount(name, format!("({}", now.0), "+inf");
    } else {
        algorithm
            .key_suffixes()
            .iter()
            .for_each(|suffix| _ = pipeline.get([&name, suffix.as_bytes()].concat()));
    }
    keys::limit_name(counter).into_iter().for_each(|name| _ = pipeline.get(name));
    pipeline.len() - before
}

fn usage(
    counter: Counter,
    replies: &[Value],
    now: RedisTime,
    allowances: &Allowances,
) -> Option<Row> {
    let (algorithm, number) = (counter.rule.algorithm(), |reply: &Value| {
        f64::from_redis_value_ref(reply).ok().map(|it| it as i64)
    });
    let own = replies.last().filter(|_| counter.rule.adjustable).and_then(|reply| {
        ClientLimit::pop(&mut values::unpack(bytes(reply)?.get(..ClientLimit::BYTES)?)?, now)
    });
    let state = match algorithm {
        Algorithm::Concurrency => vec![0, number(&replies[0])?, now.0 + 1],
        Algorithm::SpringCloudGateway => vec![number(&replies[0])?, number(&replies[1])?],
        _ => values::unpack(bytes(&replies[0])?)?.to_vec(),
    };
    let known = own.map(|own| own.over(counter.quota));
    let used = Tally::open(
        algorithm,
        &state,
        &known.filter(Quota::counts).unwrap_or(counter.quota),
        now.0,
    )?
    .used();
    let (quota, is_guessed) =
        known.map_or_else(|| allowances.find(&counter, &state, used), |quota| (quota, false));
    (used > 0).then_some(Row { counter: Counter { quota, ..counter }, used, is_guessed, ban: None })
}

fn bytes(reply: &Value) -> Option<&[u8]> {
    if let Value::BulkString(bytes) = reply { Some(bytes) } else { None }
}
