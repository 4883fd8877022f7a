//! Reads Envoy's dynamic metadata, JWT claims included, from its protobuf.
//!
//! Asked for one value, Envoy gives bytes with no type: a number cannot be told from eight
//! characters. The whole message keeps its types. It is decoded one level at a time, so that deep
//! nesting in one claim cannot hide another.

use std::collections::BTreeMap;

use prost::Message;
use prost::bytes::Bytes;

/// Both `envoy.config.core.v3.Metadata` and `google.protobuf.Struct`.
#[derive(Message)]
struct Map {
    #[prost(btree_map = "string, bytes", tag = "1")]
    entries: BTreeMap<String, Bytes>,
}

#[derive(Message)]
struct List {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    elements: Vec<Bytes>,
}

/// `google.protobuf.Value`.
#[derive(Message)]
struct Value {
    #[prost(double, optional, tag = "2")]
    number: Option<f64>,
    #[prost(bytes = "bytes", optional, tag = "3")]
    text: Option<Bytes>,
    #[prost(bool, optional, tag = "4")]
    flag: Option<bool>,
    #[prost(bytes = "bytes", optional, tag = "5")]
    map: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "6")]
    list: Option<Bytes>,
}

/// What is at a namespace and the steps below it.
#[derive(Clone, Default)]
pub struct Metadata {
    /// As text: one value, or one for each element of a list.
    pub values: Vec<Vec<u8>>,
    /// One is a number too large for a float to be sure of its last digits.
    pub is_rounded: bool,
}

pub fn lookup(metadata: &Bytes, steps: &[&str]) -> Metadata {
    let values: Vec<Value> = match find(metadata, steps) {
        Some(Value { list: Some(list), .. }) => {
            let elements = List::decode(list).unwrap_or_default().elements.into_iter();
            elements.filter_map(|element| Value::decode(element).ok()).collect()
        }
        value => value.into_iter().collect(),
    };
    let is_rounded =
        values.iter().filter_map(|it| it.number).any(|it| it.abs() >= (1_u64 << 53) as f64);
    Metadata { values: values.into_iter().filter_map(Value::into_text).collect(), is_rounded }
}

fn find(metadata: &Bytes, steps: &[&str]) -> Option<Value> {
    let entry = |map: Bytes, name: &str| Map::decode(map).ok()?.entries.remove(name);
    let (namespace, steps) = steps.split_first()?;
    let start = Value { map: Some(entry(metadata.clone(), namespace)?), ..Value::default() };
    steps.iter().try_fold(start, |value, step| {
        let child = match value.map {
            Some(map) => entry(map, step)?,
            None => List::decode(value.list?).ok()?.elements.into_iter().nth(step.parse().ok()?)?,
        };
        Value::decode(child).ok()
    })
}

impl Value {
    /// A map is present, but has no text. A null is absent.
    fn into_text(self) -> Option<Vec<u8>> {
        let number = self.number.map(|number| number.to_string());
        let scalar = number.or(self.flag.map(|flag| flag.to_string())).map(String::into_bytes);
        scalar.or(self.text.map(Vec::from)).or(self.map.map(|_| Vec::new()))
    }
}
