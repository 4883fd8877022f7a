//! How fast `weir replay` reads a log, and how its memory grows.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{BufWriter, Write as _};

use jiff::Timestamp;
use serde_json::json;
use tempfile::TempDir;

use crate::commands::timed;
use crate::support::*;

const CLIENTS: u32 = 10_000;
const LINES_PER_SECOND: u32 = 1_000;
const POLICY: &str = "{domain: test, rules: {name: ip, key: ip, limit: 6, per: 1m}}";

type Format = fn(Timestamp, &str) -> String;

pub fn report() -> String {
    eprintln!("measuring replay");
    let mut text =
        "\n| Replaying | Lines a second | Memory, MB |\n| --- | --: | --: |\n".to_owned();
    let cases: [(&str, Format, u32); 3] = [
        ("500,000 lines of Istio's default format", default_line, 500_000),
        ("2,000,000 of them", default_line, 2_000_000),
        ("2,000,000 in JSON", json_line, 2_000_000),
    ];
    for (name, format, lines) in cases {
        let (rate, megabytes) = replay(format, lines);
        writeln!(text, "| {name} | {:.0} | {megabytes:.0} |", (rate / 1e3).round() * 1e3).unwrap();
    }
    text
}

fn default_line(time: Timestamp, ip: &str) -> String {
    format!(
        r#"[{time:.3}] "GET /api/orders?page=2 HTTP/1.1" 200 - via_upstream - "-" 0 512 12 11 "{ip}" "curl/8.5.0" "84961386-6d84-929d-98bd-c5aee93b5c88" "shop" "10.0.0.2:80" outbound|80||shop 10.0.0.1:41000 10.0.0.1:80 {ip}:4000 - default"#
    )
}

fn json_line(time: Timestamp, ip: &str) -> String {
    let line = json!({
        "start_time": format!("{time:.3}"), "method": "GET", "path": "/api/orders?page=2",
        "protocol": "HTTP/1.1", "response_code": 200, "response_flags": "-", "bytes_received": 0,
        "bytes_sent": 512, "duration": 12, "x_forwarded_for": ip, "user_agent": "curl/8.5.0",
        "request_id": "84961386-6d84-929d-98bd-c5aee93b5c88", "authority": "shop",
        "upstream_host": "10.0.0.2:80", "upstream_cluster": "outbound|80||shop",
        "downstream_remote_address": format!("{ip}:4000"), "route_name": "default",
    });
    line.to_string()
}

/// Gives the lines a second, and the most memory that it was seen to hold.
fn replay(format: Format, lines: u32) -> (f64, f64) {
    let folder = TempDir::new().unwrap();
    let [policy, log] = ["policy.yaml", "log"].map(|it| folder.path().join(it));
    fs::write(&policy, POLICY).unwrap();
    let mut file = BufWriter::new(File::create(&log).unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    for line in 0..lines {
        let elapsed = i64::from(line) * 1_000 / i64::from(LINES_PER_SECOND);
        let time = Timestamp::from_millisecond(1_767_225_600_000 + elapsed).unwrap();
        let ip = std::net::Ipv4Addr::from(0xc612_0000 + random.u32(..CLIENTS));
        writeln!(file, "{}", format(time, &ip.to_string())).unwrap();
    }
    file.into_inner().unwrap().sync_all().unwrap();

    let (report, (seconds, megabytes)) =
        timed(weir().args(["replay", "--json"]).args([policy, log]));
    let (rate, rule) = (f64::from(lines) / seconds, &yaml(&report)["rules"][0]);
    assert!(rule["requests"] == lines && rule["refusals"] != 0, "{rule}");
    (rate, megabytes)
}
