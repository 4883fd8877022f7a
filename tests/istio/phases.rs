//! Weir's place among Istio's authentication and authorization.

use serde_json::json;

use crate::mesh::Mesh;
use crate::support::jwt::{key_set, token};
use crate::support::*;

const SECRET: [u8; 32] = [7; 32];

/// Tokens are verified, and `/denied` is.
pub fn secure(mesh: &Mesh, forwards_token: bool) {
    let rule =
        json!({"issuer": "test", "jwks": key_set(&SECRET), "forwardOriginalToken": forwards_token});
    mesh.create(
        "security.istio.io/v1",
        "RequestAuthentication",
        "tokens",
        json!({"jwtRules": [rule]}),
    );
    let rule = json!({"to": [{"operation": {"paths": ["/denied"]}}]});
    mesh.create(
        "security.istio.io/v1",
        "AuthorizationPolicy",
        "denial",
        json!({"action": "DENY", "rules": [rule]}),
    );
}

fn signed_in(path: &str, subject: &str) -> client::Request {
    get(path).header("authorization", token(&SECRET, json!({"sub": subject})))
}

#[test]
fn each_phase_counts_the_requests_that_it_says() {
    for (namespace, phase, bad_token, denied) in [
        ("authn", "AUTHN", [401, 429], [403, 429]),
        ("authz", "AUTHZ", [401, 401], [403, 429]),
        ("stats", "STATS", [401, 401], [403, 403]),
    ] {
        let mesh = Mesh::new(namespace);
        secure(&mesh, false);
        let gateway = mesh.limited_gateway(&crate::mesh::per_user(1), &format!("--phase {phase}"));
        let forged = get("/").user("eve").header("authorization", token(&[8; 32], json!({})));
        assert_eq!(forged.repeat(2, &gateway), bad_token, "{phase}");
        assert_eq!(get("/denied").user("bob").repeat(2, &gateway), denied, "{phase}");
        assert_eq!(get("/").user("ada").repeat(2, &gateway), [200, 429], "{phase}");
    }
}

#[test]
fn a_claim_is_a_key_and_the_token_itself_only_if_it_is_forwarded() {
    let mesh = Mesh::new("claims");
    secure(&mesh, false);
    let policy = patient(
        "- {name: claim, match: {path: /claim}, key: jwt.sub, onMissingKey: deny, limit: 2, per: 1m}\n\
         - {name: token, match: {path: /token}, key: bearer, onMissingKey: deny, limit: 2, per: 1m}",
    );
    let gateway = mesh.limited_gateway(&policy, "");
    assert_eq!(["ada", "bob"].map(|user| signed_in("/claim", user).passes(3, &gateway)), [2, 2]);
    assert_eq!(signed_in("/token", "ada").send(&gateway).status, 403);
    secure(&mesh, true);
    eventually(30, "the token is forwarded", || {
        signed_in("/token", "ada").send(&gateway).status == 200
    });
}

#[test]
fn a_body_is_read_before_the_plugin_and_held_whole() {
    let mesh = Mesh::new("bodies");
    secure(&mesh, false);
    let gateway = mesh.limited_gateway(
        &patient("- {name: user, match: {jwt.sub: ada}, key: body.user, limit: 1, per: 1m}"),
        "--phase STATS",
    );
    for (user, bytes) in [("small", 9), ("large", 4_000_000)] {
        let body = json!({"padding": "x".repeat(bytes), "user": user}).to_string();
        let request = post("/upload", body.clone())
            .header("authorization", token(&SECRET, json!({"sub": "ada"})));
        assert!(request.send(&gateway).text() == body);
        assert_eq!(request.send(&gateway).status, 429);
    }
    assert_eq!(mesh.app.count("/upload"), 2);
}
