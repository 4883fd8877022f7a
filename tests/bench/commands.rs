//! How long an operator's commands take on a large deployment, and how much memory they need.

use std::fs;
use std::process::Command;
use std::time::Instant;

use serde_json::json;
use tempfile::TempDir;
use weir::policy::Policy;
use weir::redis::keys::FleetKeys;

use crate::support::process::Process;
use crate::support::*;

const PROXIES: usize = 1_000;

pub fn report() -> String {
    eprintln!("measuring commands");
    let row = |(name, (seconds, megabytes)): (&str, (f64, f64))| {
        format!("| {name} | {seconds:.2} | {megabytes:.0} |\n")
    };
    let rows = [("`weir status`, 1,000 proxies", status())];
    "\n| Command | Seconds | Memory, MB |\n| --- | --: | --: |\n".to_owned()
        + &rows.map(row).concat()
}

/// Gives its output, its time in seconds, and the most memory that it was seen to hold.
pub fn timed(command: &mut Command) -> (String, (f64, f64)) {
    let (folder, start, mut megabytes) = (TempDir::new().unwrap(), Instant::now(), 0.0);
    let mut process = Process::spawn(command, &folder.path().join("output"));
    while !process.has_exited() {
        megabytes = process.megabytes().max(megabytes);
        pause(5);
    }
    let seconds = start.elapsed().as_secs_f64();
    (process.log(), (seconds, megabytes))
}

fn operate(words: &str, policy: &str, redis: &Redis) -> (String, (f64, f64)) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, policy).unwrap();
    timed(weir().args(words.split(' ')).arg(file.path()).args(["--redis", &redis.url()]))
}

/// The proxies are their entries in the roster, as heartbeats leave them.
fn status() -> (f64, f64) {
    let policy = json!({"domain": "test", "rules": {"name": "all", "limit": 1, "per": "1s"}});
    let (redis, keys) = (Redis::start(), FleetKeys::new("test", 0));
    let digest = Policy::from_json(policy.to_string().as_bytes()).unwrap().digest;
    for proxy in 0..PROXIES {
        let listing = json!([proxy, digest.0, "0.3.0", format!("gateway-{proxy}")]);
        redis.run(&format!("ZADD {} 9e15 {listing}", keys.roster()));
        redis.run(&format!("ZADD {} 9e15 {proxy}", keys.proxies));
    }
    let (output, cost) = operate("status", &policy.to_string(), &redis);
    assert_eq!(output.matches("this policy").count(), PROXIES);
    cost
}
