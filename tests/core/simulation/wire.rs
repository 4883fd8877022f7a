//! Reads the items of a call back from its bytes, so that the oracle knows what a lost call carried.

use weir_core::stored::values;

const HAS_LABEL: u16 = 1 << 4;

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
        assert_eq!(u16::from_le_bytes([shape[3], shape[4]]) & HAS_LABEL, 0);
        let change = *[Change::Take, Change::Refund, Change::Charge]
            .get(usize::from(shape[0]) - 1)
            .unwrap_or(&Change::Other);
        let key = keys.split_off(..usize::from(shape[2])).unwrap()[0].to_vec();
        items.push(Item { key, change, units: values::unpack(&shape[6..]).unwrap()[3] });
    }
    items
}
