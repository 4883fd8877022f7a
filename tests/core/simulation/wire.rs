//! Reads the items of a call back from its bytes, so that the oracles know what it carried.

use weir_core::limit::Units;
use weir_core::redis::TotalOp;
use weir_core::stored::debts::Total;
use weir_core::stored::values;
use weir_core::time::RedisTime;

const HAS_LABEL: u16 = 1 << 4;
const HAS_TOTAL: u16 = 1 << 11;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Take,
    Refund,
    Charge,
    Other,
}

#[derive(Clone, Debug)]
pub struct Item {
    /// The name of its counter.
    pub key: Vec<u8>,
    pub change: Change,
    pub units: i64,
    /// With the name of its book.
    pub total: Option<(Vec<u8>, Total)>,
    pub is_held: bool,
}

pub fn asks_topology(command: &[&[u8]]) -> bool {
    command.len() == 4
}

/// A heartbeat has none.
pub fn items(command: &[&[u8]]) -> Vec<Item> {
    let (&(mut bytes), mut keys) = command[3..].split_last().unwrap();
    let (mut shapes, mut items) = (Vec::<&[u8]>::new(), Vec::new());
    while !command[3].windows(6).any(|it| it == b":mark{")
        && let Some(&head) = bytes.split_off_first()
    {
        let shape = match usize::from(head / 2).checked_sub(1) {
            Some(place) => shapes[place],
            None => {
                *shapes.push_mut(bytes.split_off(..6 + 8 * (7 + usize::from(bytes[5]))).unwrap())
            }
        };
        let (flags, numbers) =
            (u16::from_le_bytes([shape[3], shape[4]]), values::unpack(&shape[6..]).unwrap());
        assert_eq!(flags & HAS_LABEL, 0);
        let change = *[Change::Take, Change::Refund, Change::Charge]
            .get(usize::from(shape[0]) - 1)
            .unwrap_or(&Change::Other);
        let keys = keys.split_off(..usize::from(shape[2])).unwrap();
        let total = (flags & HAS_TOTAL != 0).then(|| {
            let [id, sequence, at, settled, held] =
                values::unpack(bytes.split_off(..40).unwrap()).unwrap()[..].try_into().unwrap();
            (
                keys[1].to_vec(),
                Total {
                    id,
                    sequence,
                    at: RedisTime(at),
                    settled: Units(settled),
                    held: Units(held),
                },
            )
        });
        items.push(Item {
            key: keys[0].to_vec(),
            change,
            units: numbers[3],
            total,
            is_held: numbers[4] == TotalOp::Hold as i64,
        });
    }
    items
}
