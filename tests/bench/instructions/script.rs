//! What a release's script costs Redis. Its calls are recorded, and played to a Redis with no proxy
//! beside it.

use std::io::Write;
use std::path::{Path, PathBuf};

use ::redis::ConnectionLike;
use serde_json::Value;
use weir_core::redis::resp;

use crate::support::client::{connect, receive};
use crate::support::relay::Relay;
use crate::support::*;
use crate::{median, requests, setup};

const BATCH: usize = 16;
const CALLS: usize = 320;
const CALLS_PER_WRITE: usize = 16;
const ROUNDS: usize = 101;

/// In microseconds, for each release, over interleaved rounds.
pub fn per_request(releases: &[PathBuf], policy: &Value, upstream: &Upstream) -> Vec<f64> {
    let recordings: Vec<_> = releases.iter().map(|it| record(it, policy, upstream)).collect();
    let mut costs = vec![Vec::new(); releases.len()];
    for _ in 0..ROUNDS {
        for ((redis, calls), costs) in recordings.iter().zip(&mut costs) {
            costs.push(play(redis, calls));
        }
    }
    costs.into_iter().map(median).collect()
}

/// Gives a Redis that has the script, and calls that each carry a whole batch.
fn record(release: &Path, policy: &Value, upstream: &Upstream) -> (Redis, Vec<Vec<u8>>) {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    let envoy = setup(Some(release), policy, relay.url(), upstream).start();
    let mut clients = [(); BATCH].map(|()| connect(envoy.port).unwrap());
    let requests = requests(BATCH * CALLS);
    let mut calls = Vec::new();
    for batch in requests.chunks(BATCH).cycle().take(2 * CALLS) {
        // So that they all come in one turn of Envoy's event loop.
        envoy.process.signal("STOP");
        clients
            .iter_mut()
            .zip(batch)
            .for_each(|(it, request)| it.write_all(&request.bytes()).unwrap());
        envoy.process.signal("CONT");
        clients.iter_mut().for_each(|client| assert_eq!(receive(client).unwrap().status, 200));
        let sent = relay.take_sent();
        let is_whole_batch = sent.starts_with(format!("*{}\r\n$7\r\n", BATCH + 4).as_bytes())
            && resp::read(&sent).is_ok_and(|(_, rest)| rest.is_empty());
        calls.extend(is_whole_batch.then_some(sent));
        if calls.len() == CALLS {
            return (redis, calls);
        }
    }
    panic!("only {} calls carried {BATCH} requests", calls.len());
}

fn play(redis: &Redis, calls: &[Vec<u8>]) -> f64 {
    let mut connection = redis.connect().unwrap();
    let before = redis.process.cpu_time();
    for calls in calls.chunks(CALLS_PER_WRITE) {
        let replies = connection.req_packed_commands(&calls.concat(), 0, calls.len()).unwrap();
        assert!(replies.iter().all(|reply| matches!(reply, ::redis::Value::BulkString(_))));
    }
    (redis.process.cpu_time() - before).as_secs_f64() * 1e6 / (calls.len() * BATCH) as f64
}
