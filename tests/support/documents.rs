//! Documents as a policy may be written or carried.

use serde_json::{Value, json};

/// Parses YAML, or JSON.
pub fn yaml(text: &str) -> Value {
    let options = serde_saphyr::options! { strict_booleans: true };
    serde_saphyr::from_str_with_options(text, options).unwrap_or_else(|error| panic!("{error}"))
}

/// As a `google.protobuf.Struct` leaves it: keys sorted, and every number a float.
pub fn through_protobuf(value: &Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::Array(items) => items.iter().map(through_protobuf).collect(),
        Value::Object(map) => {
            let mut map: serde_json::Map<_, _> =
                map.iter().map(|(key, it)| (key.clone(), through_protobuf(it))).collect();
            map.sort_keys();
            map.into()
        }
        other => other.clone(),
    }
}
