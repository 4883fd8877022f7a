//! For `redis.slots`: a few hash tags, spread evenly over Redis Cluster's slots. One call can carry
//! only the keys of one slot, so with fewer slots each carries more. They are part of the stored format.

use crc16::{State, XMODEM};

const HASH_SLOTS: usize = 16_384;
pub(super) const MAX_SLOTS: i64 = 1_024;

/// Each is the smallest number that hashes to the middle half of its share of the slots.
pub(super) fn hash_tags(count: usize) -> Vec<String> {
    let mut tags = vec![String::new(); count];
    let mut lacking = count;
    for number in (0_u32..).map(|number| number.to_string()) {
        let quarter =
            usize::from(State::<XMODEM>::calculate(number.as_bytes())) % HASH_SLOTS * count * 4
                / HASH_SLOTS;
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
