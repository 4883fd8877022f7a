//! envoyproxy/ratelimit, from the path in `RATELIMIT`, on loopback only.

use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::process::Process;
use super::{Redis, free_port};

pub const FILTER: &str = "type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit";

/// Gives its process, its folder and its gRPC port.
pub fn start(
    program: &str,
    redis: &Redis,
    configs: &[Value],
    settings: &[(&str, &str)],
) -> (Process, TempDir, u16) {
    let (folder, port) = (TempDir::new().unwrap(), free_port());
    let files = folder.path().join("root/limits/config");
    std::fs::create_dir_all(&files).unwrap();
    for (number, config) in configs.iter().enumerate() {
        std::fs::write(files.join(format!("{number}.yaml")), config.to_string()).unwrap();
    }
    let mut command = Command::new(program);
    command.envs(["HOST", "DEBUG_HOST", "GRPC_HOST"].map(|name| (name, "127.0.0.1")));
    command.envs(
        [("PORT", free_port()), ("DEBUG_PORT", free_port()), ("GRPC_PORT", port)]
            .map(|(name, port)| (name, port.to_string())),
    );
    command.envs([
        ("USE_STATSD", "false"),
        ("RUNTIME_SUBDIRECTORY", "limits"),
        ("REDIS_SOCKET_TYPE", "tcp"),
    ]);
    command
        .env("RUNTIME_ROOT", folder.path().join("root"))
        .env("REDIS_URL", format!("127.0.0.1:{}", redis.port))
        .envs(settings.iter().copied());
    let mut process = Process::spawn(&mut command, &folder.path().join("log"));
    process.wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok()).unwrap();
    (process, folder, port)
}

/// The filter's setting that calls [`cluster`].
pub fn service() -> Value {
    json!({"grpc_service": {"envoy_grpc": {"cluster_name": "service"}}, "transport_api_version": "V3"})
}

/// For any rate limit service.
pub fn cluster(port: u16) -> Value {
    let endpoint = json!({"endpoint": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": port}}}});
    json!({"name": "service", "http2_protocol_options": {}, "load_assignment": {"cluster_name": "service", "endpoints": [{"lb_endpoints": [endpoint]}]}})
}
