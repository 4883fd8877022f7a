//! Bodies, trailers, HTTP/2, gRPC, and clients that leave.

use std::io::Write;

use prost::bytes::Bytes;
use serde_json::json;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::support::client::{connect, receive};
use crate::support::process::{Background, runtime};
use crate::support::*;

const TWO: &str = "- {name: user, key: header.x-user, limit: 1, per: 1h, burst: 2}";

pub fn http2_proxy(rules: &str, upstream_port: u16, redis: &Redis) -> Envoy {
    let mut command = weir();
    command.args(["envoy", "--upstream-http2", "--wasm"]).arg(project("dist/weir.wasm"));
    Setup::by(command, &patient(rules), upstream_port).redis(redis.url()).start()
}

#[test]
fn a_body_waits_with_its_request() {
    let stack = Stack::start(&patient(TWO));
    let body: Vec<u8> = (0..3_000_000).map(|place| (place % 251) as u8).collect();
    assert!(post("/large", body.clone()).user("ada").send(&stack.envoy).body == body);

    stack.redis.process.signal("STOP");
    let mut connection = connect(stack.envoy.port).unwrap();
    connection
        .write_all(
            &client::Request::new("POST", "/held")
                .user("ada")
                .header("transfer-encoding", "chunked")
                .bytes(),
        )
        .unwrap();
    for chunk in ["3\r\none\r\n", "3\r\ntwo\r\n", "0\r\n\r\n"] {
        pause(50);
        connection.write_all(chunk.as_bytes()).unwrap();
    }
    pause(100);
    assert_eq!(stack.upstream.count("/held"), 0);
    stack.redis.process.signal("CONT");
    assert_eq!(receive(&mut connection).unwrap().text(), "onetwo");

    assert_eq!(post("/refused", "body").user("ada").send(&stack.envoy).status, 429);
    assert_eq!(stack.upstream.count("/refused"), 0);
}

#[test]
fn a_request_that_ends_while_it_waits_costs_nothing() {
    let stack = Stack::with(&patient(TWO), |setup| {
        setup.patch(|bootstrap, _| envoy::manager(bootstrap)["stream_idle_timeout"] = json!("0.4s"))
    });
    let envoy = &stack.envoy;
    assert_eq!(get("/").user("warm").send(envoy).status, 200);
    stack.redis.process.signal("STOP");
    let leavers: Vec<_> = (0..100).map(|_| get("/gone").user("ada").begin(envoy)).collect();
    pause(50);
    drop(leavers);
    // Envoy's own reply to a request that is still held.
    assert!(matches!(get("/gone").user("ada").send(envoy).status, 408 | 504));
    stack.redis.process.signal("CONT");

    let used =
        || crate::operator::inspect(envoy, &[&stack.redis.url()], "user", &["ada"])["used"].clone();
    pause(1000);
    eventually(5, "the charges are refunded", || used() == 0);
    assert_eq!((get("/").user("ada").passes(3, envoy), stack.upstream.count("/gone")), (2, 0));
}

#[test]
fn streams_of_one_http2_connection_are_decided_apart_and_keep_their_trailers() {
    [TWO, &TWO.replace("header.x-user", "body.user")].into_iter().for_each(decides_http2_streams);
}

fn decides_http2_streams(rules: &str) {
    let (_echo, port) = Background::serve(|connection| async {
        let mut server = h2::server::handshake(connection).await.ok()?;
        while let Some(Ok((request, mut responder))) = server.accept().await {
            tokio::spawn(async move {
                let (mut body, mut reply) = (
                    request.into_body(),
                    responder.send_response(::http::Response::new(()), false).ok()?,
                );
                while let Some(data) = body.data().await {
                    reply.send_data(data.ok()?, false).ok()?;
                }
                reply.send_trailers(body.trailers().await.ok()??).ok()
            });
        }
        Some(())
    });
    let redis = Redis::start();
    let envoy = http2_proxy(rules, port, &redis);
    let mut statuses = runtime().block_on(async {
        let connection = tokio::net::TcpStream::connect(("127.0.0.1", envoy.port)).await.unwrap();
        let (mut client, driver) = h2::client::handshake(connection).await.unwrap();
        tokio::spawn(driver);
        let trailers =
            ::http::HeaderMap::from_iter([("x-sum".parse().unwrap(), "42".parse().unwrap())]);
        let mut send = |user: &str| {
            let request =
                ::http::Request::post("http://test/").header("x-user", user).body(()).unwrap();
            let (response, mut body) = client.send_request(request, false).unwrap();
            body.send_data(Bytes::from(json!({"user": user}).to_string()), false).unwrap();
            body.send_trailers(trailers.clone()).unwrap();
            response
        };
        // Dropping a response resets its stream.
        drop(send("leaver"));
        let mut statuses = Vec::new();
        for response in ["ada"; 5].map(&mut send) {
            let (head, mut body) = response.await.unwrap().into_parts();
            assert!(head.headers.contains_key("x-ratelimit-remaining"));
            if head.status == 200 {
                assert_eq!(body.data().await.unwrap().unwrap(), r#"{"user":"ada"}"#);
                while body.data().await.is_some() {}
                assert_eq!(body.trailers().await.unwrap().as_ref(), Some(&trailers));
            }
            statuses.push(head.status.as_u16());
        }
        statuses
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 429, 429, 429]);
}

/// Serves gRPC's health service on `port`, and reaches it through the proxy.
pub async fn health_client(port: u16, envoy: &Envoy) -> HealthClient<tonic::transport::Channel> {
    let (_, service) = tonic_health::server::health_reporter();
    tokio::spawn(
        tonic::transport::Server::builder()
            .add_service(service)
            .serve(([127, 0, 0, 1], port).into()),
    );
    let address =
        tonic::transport::Endpoint::from_shared(format!("http://127.0.0.1:{}", envoy.port))
            .unwrap();
    HealthClient::new(address.connect().await.unwrap())
}

#[test]
fn a_grpc_client_gets_resource_exhausted() {
    let (redis, port) = (Redis::start(), free_port());
    let envoy = http2_proxy(TWO, port, &redis);
    runtime().block_on(async {
        let mut client = health_client(port, &envoy).await;
        for left in ["1", "0"] {
            let response = client.check(HealthCheckRequest::default()).await.unwrap();
            assert_eq!(response.metadata().get("x-ratelimit-remaining").unwrap(), left);
        }
        let status = client.check(HealthCheckRequest::default()).await.unwrap_err();
        assert_eq!(
            (status.code(), status.message()),
            (Code::ResourceExhausted, "The rate limit is exceeded (rule user)")
        );
        let pushback = status.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap();
        assert!(
            status.metadata().contains_key("retry-after")
                && (3_590_000..=3_600_000).contains(&pushback.parse().unwrap())
        );
    });
    assert_eq!(
        post("/", "x").header("content-type", "application/grpc-web").send(&envoy).status,
        429
    );
}
