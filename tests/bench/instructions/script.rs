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
use crate::{KEYS, median, requests, setup};

const BATCH: usize = 16;
const REQUESTS: usize = 12_000;
const CALLS_PER_WRITE: usize = 16;
const ROUNDS: usize = 31;
/// Long enough for an account's totals to be stated again, and closed.
const AFTERMATH_MS: u64 = 68_000;

/// In microseconds, for each release, over interleaved rounds.
pub fn per_request(releases: &[PathBuf], policy: &Value, upstream: &Upstream) -> Vec<f64> {
    let recordings: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            releases.iter().map(|it| scope.spawn(|| record(it, policy, upstream))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let mut costs = vec![Vec::new(); releases.len()];
    for _ in 0..ROUNDS {
        for ((redis, calls), costs) in recordings.iter().zip(&mut costs) {
            costs.push(play(redis, calls));
        }
    }
    costs.into_iter().map(median).collect()
}

/// Gives a Redis that has the script, and every call but the heartbeats.
fn record(release: &Path, policy: &Value, upstream: &Upstream) -> (Redis, Vec<Vec<u8>>) {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    let envoy = setup(Some(release), policy, relay.url(), upstream).start();
    let mut clients = [(); BATCH].map(|()| connect(envoy.port).unwrap());
    let (requests, mut sent) = (requests(KEYS), Vec::new());
    let mut requests = requests.iter().cycle();
    for _ in 0..REQUESTS / BATCH {
        // So that they all come in one turn of Envoy's event loop.
        envoy.process.signal("STOP");
        clients
            .iter_mut()
            .zip(&mut requests)
            .for_each(|(it, request)| it.write_all(&request.bytes()).unwrap());
        envoy.process.signal("CONT");
        clients.iter_mut().for_each(|client| assert_eq!(receive(client).unwrap().status, 200));
        sent.extend(relay.take_sent());
    }
    pause(if policy["rules"]["keep"].is_null() { 0 } else { AFTERMATH_MS });
    sent.extend(relay.take_sent());
    let (mut rest, mut calls) = (sent.as_slice(), Vec::new());
    while let Ok((_, after)) = resp::read(rest) {
        calls.push(rest[..rest.len() - after.len()].to_vec());
        rest = after;
    }
    let has = |call: &[u8], text: &str| call.windows(text.len()).any(|it| it == text.as_bytes());
    calls.retain(|call| has(call, "\r\nEVALSHA\r\n") && !has(call, ":mark{"));
    (redis, calls)
}

fn play(redis: &Redis, calls: &[Vec<u8>]) -> f64 {
    let mut connection = redis.connect().unwrap();
    redis.run("FLUSHALL");
    let before = redis.process.cpu_time();
    for calls in calls.chunks(CALLS_PER_WRITE) {
        let replies = connection.req_packed_commands(&calls.concat(), 0, calls.len()).unwrap();
        assert!(replies.iter().all(|reply| matches!(reply, ::redis::Value::BulkString(_))));
    }
    (redis.process.cpu_time() - before).as_secs_f64() * 1e6 / REQUESTS as f64
}
