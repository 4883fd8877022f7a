//! `application/x-www-form-urlencoded`.

use super::summary::{Collector, MAX_VALUE_BYTES};
use crate::request::fields::form_decode;

/// Enough for a value of the greatest length that is all escapes, and a byte more to show it longer.
const MAX_KEPT_BYTES: usize = 3 * (MAX_VALUE_BYTES + 1);

#[derive(Default)]
pub(super) struct Form {
    /// The start of the name or the value that is being read.
    kept: Vec<u8>,
    /// Once the name is over, the fields that it stands for.
    fields: Option<Vec<usize>>,
}

impl Form {
    pub fn feed(&mut self, mut bytes: &[u8], collector: &mut Collector) {
        loop {
            let end = if self.fields.is_none() {
                memchr::memchr2(b'&', b'=', bytes)
            } else {
                memchr::memchr(b'&', bytes)
            };
            let (piece, rest) =
                bytes.split_at_checked(end.unwrap_or(bytes.len())).unwrap_or_default();
            if self.fields.as_ref().is_none_or(|fields| !fields.is_empty()) {
                self.kept.extend(piece.iter().take(MAX_KEPT_BYTES - self.kept.len()));
            }
            let [separator, rest @ ..] = rest else { return };
            if *separator == b'=' {
                self.end_name(collector)
            } else {
                self.finish(collector)
            }
            bytes = rest;
        }
    }

    fn end_name(&mut self, collector: &Collector) {
        self.fields = Some(if self.kept.is_empty() {
            Vec::new()
        } else {
            collector.named(&form_decode(&self.kept))
        });
        self.kept.clear();
    }

    /// Ends a field.
    pub fn finish(&mut self, collector: &mut Collector) {
        if self.fields.is_none() {
            self.end_name(collector);
        }
        self.fields
            .take()
            .into_iter()
            .flatten()
            .for_each(|field| collector.set(field, Some(&form_decode(&self.kept))));
        self.kept.clear();
    }
}
