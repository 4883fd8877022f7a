//! Numbers as postcard writes them: seven bits to a byte, with the sign in the lowest bit.

pub(super) struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    pub fn unsigned(&mut self) -> Option<u64> {
        let mut number = 0;
        for (place, byte) in self.0.iter().enumerate() {
            number |= u64::from(byte & 0x7f).wrapping_shl(7 * place as u32);
            if *byte < 0x80 {
                self.0 = self.0.get(place + 1..)?;
                return Some(number);
            }
        }
        None
    }

    pub fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
    }
}

pub(super) fn write_unsigned(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(super) fn write_signed(out: &mut Vec<u8>, number: i64) {
    write_unsigned(out, (number << 1 ^ number >> 63) as u64);
}
