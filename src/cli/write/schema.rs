//! The policy's JSON Schema, for editors. It is as lenient about spelling as the filter is, and
//! leaves ranges and the ties between fields to `weir check`.

use serde_json::{Map, Value, json};
use weir_core::limit::Algorithm;
use weir_core::policy::Attribute;
use weir_core::policy::fields::{self, Field, Shape};

use crate::output::merged;

pub fn policy() -> Value {
    let heading =
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Weir policy"});
    let tests = schema(&Shape::List(&Shape::Either(&Shape::Text, &Shape::Map(fields::TEST))));
    let reference = schema(&Shape::Tests);
    let suggested: Map<String, Value> =
        Attribute::plain_names().map(|name| (name.to_owned(), reference.clone())).collect();
    let condition = list(
        json!({"type": "object", "propertyNames": attribute(), "properties": suggested, "additionalProperties": reference}),
    );
    merged(
        merged(heading, map(fields::POLICY)),
        json!({"definitions": {"condition": condition, "tests": tests}}),
    )
}

fn schema(shape: &Shape) -> Value {
    match shape {
        Shape::Text => json!({"type": ["string", "number", "boolean"]}),
        Shape::Number => {
            json!({"type": ["number", "string"], "minimum": 0, "pattern": r"^\s*[-+0-9.eE]+\s*$"})
        }
        Shape::Flag => {
            json!({"type": ["boolean", "string"], "pattern": "^([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee])$"})
        }
        Shape::Duration => {
            json!({"type": "string", "pattern": r"^\s*([0-9.]+\s*(ms|s|m|h|d|w|mo|y)\s*)+$", "examples": ["1s", "1m", "1h", "1d"]})
        }
        Shape::Attribute => attribute(),
        Shape::Choice(names) => json!({"enum": names()}),
        Shape::List(item) => list(schema(item)),
        Shape::Either(first, second) => either(schema(first), schema(second)),
        Shape::Map(fields) => map(fields),
        Shape::Texts => json!({"type": "object", "additionalProperties": schema(&Shape::Text)}),
        Shape::Tests => json!({"$ref": "#/definitions/tests"}),
        Shape::Condition => json!({"$ref": "#/definitions/condition"}),
    }
}

fn attribute() -> Value {
    let plain: Vec<&str> = Attribute::plain_names().collect();
    let pattern = format!(r"^({}|({})\.[\s\S]+)$", plain.join("|"), Attribute::FAMILIES.join("|"));
    let families =
        ["header.x-api-key", "query.id", "cookie.session", "jwt.sub", "metadata.NAMESPACE/KEY"];
    json!({"type": "string", "pattern": pattern, "examples": ([plain.as_slice(), &families].concat())})
}

/// An optional field may be null, which is what a template leaves of an unset value.
fn map(fields: &[Field]) -> Value {
    let property = |field: &Field| {
        let schema = match field.is_required {
            true => json!({"allOf": [schema(&field.shape)]}),
            false => either(schema(&field.shape), json!({"type": "null"})),
        };
        let users: Vec<&str> = field.algorithms.iter().map(|algorithm| algorithm.name()).collect();
        let description = match field.algorithms == Algorithm::NAMED {
            true => field.about.to_owned(),
            false => format!("{} For {}.", field.about, users.join(", ")),
        };
        (field.name.to_owned(), merged(json!({"description": description}), schema))
    };
    let properties: Map<String, Value> = fields.iter().map(property).collect();
    let required: Vec<&str> =
        fields.iter().filter(|field| field.is_required).map(|field| field.name).collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn either(first: Value, second: Value) -> Value {
    json!({"anyOf": [first, second]})
}

fn list(item: Value) -> Value {
    either(json!({"type": "array", "items": item}), item)
}
