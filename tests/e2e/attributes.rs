//! Each attribute, from the part of Envoy that really supplies it.

use std::io::Write;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

use crate::support::certificates::Authority;
use crate::support::client::{Request, connect, receive};
use crate::support::jwt::token;
use crate::support::*;

/// One request an hour for each value of each key, under a path of the same name.
fn one_each(keys: &[(&str, &str)]) -> String {
    let rule = |(name, key): &(&str, &str)| {
        format!(
            "- {{name: {name}, match: {{path: {{prefix: /{name}}}}}, key: {key}, limit: 1, per: 1h, burst: 1}}\n"
        )
    };
    keys.iter().map(rule).collect()
}

#[track_caller]
fn assert_statuses<const N: usize>(envoy: &Envoy, cases: [(Request, u16); N]) {
    assert_eq!(
        cases.each_ref().map(|(request, _)| request.send(envoy).status),
        cases.each_ref().map(|(_, status)| *status)
    );
}

#[test]
fn what_a_request_carries() {
    let rules = one_each(&[
        ("header", "header.X-User"),
        ("query", "query.id"),
        ("cookie", "cookie.session"),
        ("bearer", "bearer"),
        ("host", "host"),
        ("method", "method"),
        ("path", "path"),
        ("ip", "ip"),
        ("first", "{firstOf: [header.x-user, ip]}"),
        ("pair", "[header.x-user, header.x-team], onMissingKey: deny"),
    ]) + "- {name: endpoint, match: {path: [{template: '/users/{id}'}, {template: '/items/{id}'}]}, key: endpoint, limit: 1, per: 1m}";
    let stack = Stack::start(&format!(
        "clientIp: {{trustedProxies: [127.0.0.1, 10.0.0.0/8]}}\n{}",
        patient(&rules)
    ));
    let from = |forwarded: &str| get("/ip").header("x-forwarded-for", forwarded);
    let bearer = |credentials: &str| get("/bearer").header("authorization", credentials);
    assert_statuses(
        &stack.envoy,
        [
            (get("/header").user("ada"), 200),
            (get("/header?x=1").user("ada"), 429),
            (get("/header").user("ada").user("ada"), 429),
            (get("/header").user("ada").user("bob"), 400),
            (get("/header").header("x-user", b"\xff"), 200),
            (get("/header").header("x-user", b"\xfe"), 200),
            (get("/header"), 200),
            (get("/header").user(""), 429),
            (get("/query?id=a+b"), 200),
            (get("/query?x=1&%69d=a%20%62"), 429),
            (get("/query?id=1&id=2"), 400),
            (get("/cookie").header("cookie", "a=1; session=abc"), 200),
            (get("/cookie").header("cookie", "session=\"abc\"; session=new"), 429),
            (bearer("Bearer token"), 200),
            (bearer("bEARER   token"), 429),
            (bearer("Bearer token").header("authorization", "Bearer other"), 400),
            (get("/host").header("host", "Shop.Example.:8080"), 200),
            (get("/host").header("host", "shop.example"), 429),
            (get("/method"), 200),
            (post("/method", "x"), 200),
            (get("/method"), 429),
            (get("/path/a"), 200),
            (get("/other/..//%70ath/./a"), 429),
            (from("203.0.113.7, 10.1.1.1"), 200),
            (from("1.1.1.1, 203.0.113.7"), 429),
            (from("2001:db8::1"), 200),
            (from("2001:db8::2"), 429),
            (get("/first"), 200),
            (get("/first").user("127.0.0.1"), 200),
            (get("/first"), 429),
            (get("/pair").user("ada"), 403),
            (get("/pair").user("ada").header("x-team", "red"), 200),
            (get("/users/1"), 200),
            (get("/items/1"), 200),
            (get("/users;v=2/2/"), 429),
        ],
    );
}

#[test]
fn what_envoy_and_its_filters_know() {
    let script = "function envoy_on_request(request)
        local metadata = request:streamInfo():dynamicMetadata()
        metadata:set('com.example.auth', 'tenant', request:headers():get('x-user') or '')
        metadata:set('com.example.auth', 'plan', {quota = 3})
    end";
    let rules = one_each(&[
        ("route", "route"),
        ("tenant", "metadata.com.example.auth/tenant"),
        ("waypoint", "principal"),
    ]) + "- {name: plan, match: {route: default, path: /plan}, limit: {from: metadata.com.example.auth/plan/quota, default: 1, max: 9}, per: 1m}";
    let identity = json!({"on_request_headers": [{
        "object_key": "io.istio.peer_principal",
        "factory_key": "envoy.string",
        "format_string": {"text_format_source": {"inline_string": "%REQ(x-user)%"}},
    }]});
    let stack = Stack::with(&patient(&rules), |setup| {
        let setup = setup.filter(
            0,
            "lua.v3.Lua",
            json!({"default_source_code": {"inline_string": script}}),
        );
        setup.filter(0, "set_filter_state.v3.Config", identity).patch(|bootstrap, _| {
            let routes = envoy::manager(bootstrap)["route_config"]["virtual_hosts"][0]["routes"].as_array_mut().unwrap();
            routes.insert(0, json!({"name": "special", "match": {"prefix": "/route/special"}, "route": {"cluster": "upstream"}}));
        })
    });
    for path in ["/tenant", "/waypoint"] {
        assert_statuses(
            &stack.envoy,
            [(get(path).user("a"), 200), (get(path).user("b"), 200), (get(path).user("a"), 429)],
        );
    }
    assert_statuses(
        &stack.envoy,
        [(get("/route/1"), 200), (get("/route/special"), 200), (get("/route/2"), 429)],
    );
    assert_eq!(get("/plan").passes(5, &stack.envoy), 3);
}

#[test]
fn claims_come_only_from_a_verified_token() {
    let secret = [7; 32];
    let policy = patient(
        "- name: user\n  key: jwt.sub\n  onMissingKey: deny\n  per: 1m\n  limit: {from: jwt./plan/quota, default: 1, max: 4}\n  \
           overrides: [{match: {jwt.roles: admin}, unlimited: true}, {match: {jwt.tier: 12345678, jwt.paid: true}, limit: 2}]",
    );
    let stack = Stack::with(&policy, Setup::verifying_tokens);
    let passes = |claims: Value| {
        get("/").header("authorization", token(&secret, claims)).passes(6, &stack.envoy)
    };
    assert_eq!(passes(json!({"sub": "a"})), 1);
    assert_eq!(passes(json!({"sub": "b", "plan": {"quota": 3}})), 3);
    assert_eq!(
        passes(json!({"sub": "c", "plan": {"quota": "00000099"}})),
        4,
        "eight characters are no number's bytes"
    );
    assert_eq!(passes(json!({"sub": "d", "roles": ["user", "admin"]})), 6);
    assert_eq!(passes(json!({"sub": "e", "tier": 12345678, "paid": true})), 2);
    let forged = token(&[8; 32], json!({"sub": "f", "roles": "admin"}));
    assert_eq!(get("/").header("authorization", forged).send(&stack.envoy).status, 403);
}

#[test]
fn the_principal_is_the_mtls_peer() {
    let authority = Authority::new();
    let (server, root) = (authority.issue(&["localhost"]), authority.root());
    let context = json!({
        "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
        "require_client_certificate": true,
        "common_tls_context": {
            "tls_certificates": [{"certificate_chain": {"filename": server.certificate}, "private_key": {"filename": server.key}}],
            "validation_context": {"trusted_ca": {"filename": root}},
        },
    });
    let policy = patient(
        "- {name: caller, key: principal, except: {principal: {suffix: /sa/ops}}, limit: 1, per: 1m}",
    );
    let stack = Stack::with(&policy, |setup| {
        setup.patch(move |bootstrap, _| {
            let chain = &mut bootstrap["static_resources"]["listeners"][0]["filter_chains"][0];
            chain["transport_socket"] = json!({"name": "tls", "typed_config": context});
        })
    });
    let call = |account: &str| {
        let identity = authority.issue(&[&format!("spiffe://cluster.local/ns/shop/sa/{account}")]);
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&root).unwrap()).unwrap();
        let (chain, key) = (
            CertificateDer::from_pem_file(identity.certificate),
            PrivateKeyDer::from_pem_file(identity.key),
        );
        #[allow(
            deprecated,
            reason = "ring lacks only post-quantum key exchange, and builds anywhere"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let settings = rustls::ClientConfig::builder_with_provider(provider);
        let settings =
            settings.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let settings = settings.with_client_auth_cert(vec![chain.unwrap()], key.unwrap()).unwrap();
        let session =
            rustls::ClientConnection::new(Arc::new(settings), "localhost".try_into().unwrap())
                .unwrap();
        let mut connection = rustls::StreamOwned::new(session, connect(stack.envoy.port).unwrap());
        connection.write_all(&get("/").bytes()).unwrap();
        receive(&mut connection).unwrap().status
    };
    assert_eq!(["web", "web", "jobs", "ops", "ops"].map(call), [200, 429, 200, 200, 200]);
}
