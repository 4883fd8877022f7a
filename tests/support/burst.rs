//! Thousands of HTTP/2 streams at the same moment.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Envoy;
use super::process::runtime;

/// Within Envoy's default limit for a connection.
const STREAMS_PER_CONNECTION: usize = 1_000;

/// Opens so many streams on each proxy, and counts the statuses of their responses.
pub fn burst(envoys: &[&Envoy], path: &str, streams: usize) -> BTreeMap<u16, usize> {
    let run = async {
        let mut clients = Vec::new();
        for envoy in envoys.iter().cycle().take(envoys.len() * streams / STREAMS_PER_CONNECTION) {
            let connection =
                tokio::net::TcpStream::connect(("127.0.0.1", envoy.port)).await.unwrap();
            let (client, driver) = h2::client::handshake(connection).await.unwrap();
            tokio::spawn(driver);
            clients.push(client);
        }
        let mut responses = Vec::new();
        for client in clients.iter_mut() {
            let request = || ::http::Request::get(format!("http://test{path}")).body(()).unwrap();
            responses.extend(
                (0..STREAMS_PER_CONNECTION)
                    .map(|_| client.send_request(request(), true).unwrap().0),
            );
        }
        let mut statuses = BTreeMap::new();
        for response in responses {
            *statuses.entry(response.await.unwrap().status().as_u16()).or_default() += 1;
        }
        statuses
    };
    runtime().block_on(async { tokio::time::timeout(Duration::from_secs(90), run).await.unwrap() })
}
