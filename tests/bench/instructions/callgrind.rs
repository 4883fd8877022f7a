//! Counts Envoy's instructions, the module's compiled code among them.

use std::process::Command;

use serde_json::Value;

use crate::support::load::Load;
use crate::support::process::stdout;
use crate::support::*;
use crate::{CONNECTIONS, KEYS, Release, requests, setup};

const WARM_UP: usize = 2_000;
/// Enough to fill the journal, so that its filing is counted too.
const COUNTED: usize = 12_000;

pub fn per_request(
    release: Release,
    policy: &Value,
    is_unlimited: bool,
    upstream: &Upstream,
) -> f64 {
    let redis = Redis::start();
    let callgrind = [
        "valgrind",
        "--tool=callgrind",
        "--instr-atstart=no",
        "--smc-check=all-non-file",
        "--callgrind-out-file=callgrind",
    ];
    let envoy = setup(release, policy, redis.url(), upstream).under(&callgrind).start();
    let control = |flags: &[&str]| {
        stdout(Command::new("callgrind_control").args(flags).arg(envoy.process.id().to_string()))
    };
    let requests = requests(KEYS);
    Load::count(&envoy, CONNECTIONS, &requests, WARM_UP);
    control(&["--instr=on"]);
    // The first pass through any code is slow enough to bring ticks that would not otherwise come.
    Load::count(&envoy, CONNECTIONS, &requests, KEYS / 4);
    control(&["--zero"]);
    let results = Load::count(&envoy, CONNECTIONS, &requests, COUNTED);
    control(&["--dump"]);

    // A limiter that fails open is cheap too.
    assert_eq!(results.count(200), COUNTED, "{:?}", results.statuses);
    assert_eq!(results.with_allowance, if is_unlimited { 0 } else { COUNTED });
    assert_eq!(envoy.metric("rule_.*_decided_locally"), 0);

    let profile = std::fs::read_to_string(envoy.file("callgrind.1")).unwrap();
    let total = profile.lines().find_map(|line| line.strip_prefix("summary: ")).unwrap();
    if let Some(path) = std::env::var_os("PROFILE").filter(|_| release.is_some()) {
        std::fs::write(path, &profile).unwrap();
    }
    total.parse::<f64>().unwrap() / COUNTED as f64
}
