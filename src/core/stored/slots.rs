//! For `redis.slots`: a few hash tags, spread evenly over Redis Cluster's slots. One call can carry
//! only the keys of one slot, so with fewer slots each carries more.

use crc16::{State, XMODEM};

const HASH_SLOTS: usize = 16_384;
pub(crate) const MAX_SLOTS: i64 = 1_024;

/// Redis Cluster goes by what stands in a key's first braces, if anything does.
pub fn hash_slot(key: &[u8]) -> u16 {
    let tag = key.splitn(2, |byte| *byte == b'{').nth(1);
    let tag =
        tag.and_then(|rest| rest.get(..memchr::memchr(b'}', rest)?)).filter(|it| !it.is_empty());
    State::<XMODEM>::calculate(tag.unwrap_or(key)) % HASH_SLOTS as u16
}

/// Each is the smallest number that hashes to the middle half of its share of the slots.
pub(crate) fn hash_tags(count: usize) -> Vec<String> {
    let mut tags = vec![String::new(); count];
    let mut lacking = count;
    for number in (0_u32..).map(|number| number.to_string()) {
        let quarter = usize::from(hash_slot(number.as_bytes())) * count * 4 / HASH_SLOTS;
        if let Some(tag) =
            tags.get_mut(quarter / 4).filter(|tag| tag.is_empty() && matches!(quarter % 4, 1 | 2))
        {
            (*tag, lacking) = (number, lacking - 1);
        }
        if lacking == 0 {
            break;
        }
    }
    tags
}
