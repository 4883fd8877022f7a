//! A policy's text as a tree of values.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::Finding;
use super::node::quoted;

pub const MAX_POLICY_BYTES: usize = 1 << 20;

/// Like [`Value`], but a repeated key is an error where `Value` would keep the last.
pub struct Document(pub Value);

pub(super) fn parse_json(text: &[u8]) -> Result<Value, Finding> {
    let fault = |message| Finding { path: String::new(), message };
    if text.len() > MAX_POLICY_BYTES {
        return Err(fault(format!("is {} bytes, and the limit is 1 MiB", text.len())));
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    match serde_json::from_slice(text) {
        Ok(Document(value)) => Ok(value),
        Err(error) => Err(fault(format!("is not valid JSON: {error}"))),
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue).map(Self)
    }
}

struct AnyValue;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: Error>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map, a list, text, a number or a boolean")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(Document(item)) = items.next_element()? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if map.contains_key(&key) {
                return Err(Error::custom(format!("duplicate key {}", quoted(&key))));
            }
            map.insert(key, entries.next_value::<Document>()?.0);
        }
        Ok(map.into())
    }
}
