//! A request's headers, left in the bytes that Envoy hands over.

use std::ops::Range;

/// With names in lower case, pseudo-headers included.
#[derive(Clone, Debug, Default)]
pub struct HeaderMap {
    bytes: Vec<u8>,
    fields: Vec<Field>,
}

#[derive(Clone, Debug)]
struct Field {
    name: Range<usize>,
    value: Range<usize>,
}

impl HeaderMap {
    /// From proxy-wasm's layout: a count, every length, and then every text with a zero after it.
    pub fn from_abi(bytes: Vec<u8>) -> Self {
        let number = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes) as usize;
        let (count, rest) = bytes.split_first_chunk().unwrap_or((&[0; 4], &[]));
        let (lengths, _) = rest.as_chunks().0.as_chunks::<2>();
        let lengths = lengths.get(..number(count)).unwrap_or_default();
        let mut start = 4 + 8 * lengths.len();
        let mut text = |length| {
            let range = start..start.saturating_add(number(length));
            start = range.end.saturating_add(1);
            range
        };
        let fields =
            lengths.iter().map(|[name, value]| Field { name: text(name), value: text(value) });
        Self { fields: fields.collect(), bytes }
    }

    #[inline]
    pub fn get(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let is_named = move |field: &&Field| {
            field.name.len() == name.len() && self.text(&field.name) == name.as_bytes()
        };
        self.fields.iter().filter(is_named).map(|field| self.text(&field.value))
    }

    pub fn add(&mut self, name: &str, value: &[u8]) {
        let mut append = |text: &[u8]| {
            self.bytes.extend_from_slice(text);
            self.bytes.len() - text.len()..self.bytes.len()
        };
        let field = Field { name: append(name.as_bytes()), value: append(value) };
        self.fields.push(field);
    }

    pub fn remove(&mut self, name: &str) {
        self.fields.retain(|field| self.bytes.get(field.name.clone()) != Some(name.as_bytes()));
    }

    pub fn set(&mut self, name: &str, value: &[u8]) {
        self.remove(name);
        self.add(name, value);
    }

    fn text(&self, range: &Range<usize>) -> &[u8] {
        self.bytes.get(range.clone()).unwrap_or_default()
    }
}

/// The layout that [`HeaderMap::from_abi`] reads.
pub fn to_abi<'a>(headers: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> Vec<u8> {
    let texts = headers.clone().flat_map(<[&str; 2]>::from);
    let sizes = [headers.count()].into_iter().chain(texts.clone().map(str::len));
    let mut bytes: Vec<u8> = sizes.flat_map(|size| (size as u32).to_le_bytes()).collect();
    texts.for_each(|text| bytes.extend(text.bytes().chain([0])));
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_and_empty_headers_survive_the_abi_and_a_cut_one_is_no_panic() {
        let bytes = to_abi([("a", "1"), ("empty", ""), ("a", "22")].into_iter());
        let map = HeaderMap::from_abi(bytes.clone());
        assert_eq!(map.get("a").collect::<Vec<_>>(), [b"1".as_slice(), b"22"]);
        assert_eq!((map.get("empty").count(), map.get("b").count()), (1, 0));
        for length in 0..bytes.len() {
            assert!(HeaderMap::from_abi(bytes[..length].to_vec()).get("a").count() <= 2);
        }
    }
}
