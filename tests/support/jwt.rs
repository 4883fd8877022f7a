//! Tokens of the issuer `test`, signed with a shared secret.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

pub fn key_set(secret: &[u8]) -> String {
    json!({"keys": [{"kty": "oct", "alg": "HS256", "k": BASE64_URL_SAFE_NO_PAD.encode(secret)}]})
        .to_string()
}

/// The value of an `Authorization` header.
pub fn token(secret: &[u8], mut claims: Value) -> String {
    claims["iss"] = json!("test");
    let parts = [json!({"alg": "HS256"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string().as_bytes()));
    let signature = ring::hmac::sign(
        &ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret),
        parts.join(".").as_bytes(),
    );
    format!("Bearer {}.{}", parts.join("."), BASE64_URL_SAFE_NO_PAD.encode(signature.as_ref()))
}

const SECRET: [u8; 32] = [7; 32];

pub fn bearer(claims: Value) -> String {
    token(&SECRET, claims)
}

/// The settings of a `jwt_authn` that verifies those.
pub fn authentication() -> Value {
    let provider = json!({
        "issuer": "test",
        "local_jwks": {"inline_string": key_set(&SECRET)},
        "payload_in_metadata": "payload",
        "forward_payload_header": "x-jwt-payload",
    });
    let any = json!({"requirements": [{"provider_name": "test"}, {"allow_missing_or_failed": {}}]});
    json!({"providers": {"test": provider}, "rules": [{"match": {"prefix": "/"}, "requires": {"requires_any": any}}]})
}
