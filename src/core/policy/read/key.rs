//! Reads what tells clients apart.

use crate::policy::fields::KEY_PART;
use crate::policy::node::{Fields, Node};
use crate::policy::{Attribute, KeyPart};

const MAX_KEY_PARTS: usize = 32;

/// `key` or `fairAmong`, and whether any of its values are shown.
#[inline(never)]
pub(super) fn read(fields: &Fields, name: &str) -> (Vec<KeyPart>, bool) {
    let mut key = fields.list(name, read_part);
    if key.iter().map(|part| part.first_of.len()).sum::<usize>() > MAX_KEY_PARTS {
        fields.0.child(name).reject(format!("may name at most {MAX_KEY_PARTS} attributes"));
    }
    let shows_a_part = key.iter().any(|part| part.show_key == Some(true));
    let shows_all =
        fields.get("showKey").filter(|_| name == "key" || !key.is_empty()).and_then(|it| it.flag());
    if shows_a_part && shows_all.is_none() {
        key.iter_mut().for_each(|part| _ = part.show_key.get_or_insert(false));
    }
    (key, shows_all.unwrap_or(shows_a_part))
}

pub(super) fn read_part(node: &Node) -> Option<KeyPart> {
    if !node.value.is_object() {
        return Some(KeyPart {
            first_of: vec![node.attribute()?],
            ignore_case: false,
            merges_paths: true,
            ipv4_prefix: None,
            ipv6_prefix: None,
            show_key: None,
        });
    }
    let fields = node.fields(KEY_PART)?;
    let first_of = match (fields.get("from"), fields.get("firstOf")) {
        (Some(one), None) => vec![one.attribute()?],
        (None, Some(choices)) => choices.each(Node::attribute)?,
        _ => return node.fault("needs either `from: ATTRIBUTE` or `firstOf: [ATTRIBUTE, ...]`"),
    };
    let prefix = |name, bits| {
        fields.optional(name, |length| match first_of.contains(&Attribute::Ip) {
            true => length.integer(1..=bits).map(|length| length as u8),
            false => length.fault("is only for `ip`, as in {from: ip, ipv4Prefix: 24}"),
        })
    };
    let (ipv4_prefix, ipv6_prefix) = (prefix("ipv4Prefix", 32), prefix("ipv6Prefix", 128));
    let ignore_case = fields.optional("ignoreCase", Node::flag);
    Some(KeyPart {
        first_of,
        ignore_case: ignore_case == Some(true),
        merges_paths: ignore_case != Some(false),
        ipv4_prefix,
        ipv6_prefix,
        show_key: fields.optional("showKey", Node::flag),
    })
}
