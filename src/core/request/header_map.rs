//! Headers, left in the bytes that Envoy hands over.

/// With names in lower case, pseudo-headers included.
///
/// The layout is proxy-wasm's: a count, every length, and then every text with a zero after it.
#[derive(Clone, Debug)]
pub struct HeaderMap(Vec<u8>);

/// The lengths of a name and its value.
type Lengths = [[u8; 4]; 2];

impl Default for HeaderMap {
    fn default() -> Self {
        Self(vec![0; 4])
    }
}

impl HeaderMap {
    pub fn from_abi(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    pub fn as_abi(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn get(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.fields().filter(|(other, _)| *other == name.as_bytes()).map(|(_, value)| value)
    }

    pub fn add(&mut self, name: &str, value: &[u8]) {
        self.push(name.as_bytes(), value);
    }

    pub fn remove(&mut self, name: &str) {
        let before = std::mem::take(self);
        for (other, value) in before.fields().filter(|(other, _)| *other != name.as_bytes()) {
            self.push(other, value);
        }
    }

    pub fn set(&mut self, name: &str, value: &[u8]) {
        if self.get(name).next().is_some() {
            self.remove(name);
        }
        self.add(name, value);
    }

    /// The lengths, and the texts.
    fn parts(&self) -> Option<(&[Lengths], &[u8])> {
        let (count, rest) = self.0.split_first_chunk()?;
        let (lengths, texts) = rest.split_at_checked(number(count).checked_mul(8)?)?;
        Some((lengths.as_chunks().0.as_chunks().0, texts))
    }

    #[inline]
    fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let (lengths, mut texts) = self.parts().unwrap_or_default();
        lengths.iter().map_while(move |[name, value]| {
            let (name, [0, rest @ ..]) = texts.split_at_checked(number(name))? else { return None };
            let (value, [0, rest @ ..]) = rest.split_at_checked(number(value))? else {
                return None;
            };
            texts = rest;
            Some((name, value))
        })
    }

    fn push(&mut self, name: &[u8], value: &[u8]) {
        let Some(count) = self.parts().map(|(lengths, _)| lengths.len()) else { return };
        let [lengths @ .., new_count] =
            [name.len(), value.len(), count + 1].map(|size| (size as u32).to_le_bytes());
        let end = 4 + 8 * count;
        self.0.splice(end..end, lengths.as_flattened().iter().copied());
        self.0.iter_mut().zip(new_count).for_each(|(to, byte)| *to = byte);
        for text in [name, value] {
            self.0.extend_from_slice(text);
            self.0.push(0);
        }
    }
}

fn number(bytes: &[u8; 4]) -> usize {
    u32::from_le_bytes(*bytes) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: &[u8] = b"\x03\0\0\0\x01\0\0\0\x01\0\0\0\x01\0\0\0\0\0\0\0\x01\0\0\0\x02\0\0\0\
        a\0x\0e\0\0a\0yz\0";

    #[test]
    fn repeated_and_empty_headers_survive_the_abi_and_a_cut_one_is_no_panic() {
        let mut map = HeaderMap::default();
        for (name, value) in [("a", "x"), ("gone", "1"), ("e", ""), ("a", "yz")] {
            map.add(name, value.as_bytes());
        }
        map.remove("gone");
        assert_eq!(map.as_abi(), BYTES);
        assert_eq!(map.get("a").collect::<Vec<_>>(), [b"x".as_slice(), b"yz"]);
        assert_eq!((map.get("e").count(), map.get("b").count()), (1, 0));
        for length in 0..BYTES.len() {
            assert!(HeaderMap::from_abi(BYTES[..length].to_vec()).get("a").count() < 2);
        }
    }
}
