//! Expands a compressed body.

use std::io::Read;

use flate2::bufread::{GzDecoder, ZlibDecoder};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use super::Unreadable;

/// The most that RFC 9659 lets a sender of zstd ask a receiver to keep.
const MAX_ZSTD_WINDOW: u64 = 8 << 20;
const PIECE_BYTES: usize = 32 * 1_024;

#[derive(Clone, Copy)]
pub(super) enum Coding {
    Gzip,
    Deflate,
    Zstd,
}

impl Coding {
    /// From the values of `Content-Encoding`. `None` if the body is plain.
    pub fn of<'a>(headers: impl Iterator<Item = &'a [u8]>) -> Result<Option<Self>, Unreadable> {
        let names = headers.flat_map(|header| header.split(|byte| *byte == b','));
        let names = names.map(|name| name.trim_ascii().to_ascii_lowercase());
        let mut names = names.filter(|name| !name.is_empty() && name != b"identity");
        match (names.next().as_deref(), names.next()) {
            (None, _) => Ok(None),
            (Some(b"gzip" | b"x-gzip"), None) => Ok(Some(Self::Gzip)),
            (Some(b"deflate"), None) => Ok(Some(Self::Deflate)),
            (Some(b"zstd"), None) => Ok(Some(Self::Zstd)),
            _ => Err(Unreadable::Encoded),
        }
    }

    /// Gives `take` the pieces for as long as it wants more.
    pub fn expand(
        self,
        mut body: &[u8],
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> Result<(), Unreadable> {
        let mut decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(GzDecoder::new(&mut body)),
            Self::Deflate => Box::new(ZlibDecoder::new(&mut body)),
            Self::Zstd => {
                let mut frames = FrameDecoder::new();
                frames.set_max_window_size(MAX_ZSTD_WINDOW);
                let decoder = StreamingDecoder::new_with_decoder(&mut body, frames);
                Box::new(decoder.map_err(|_| Unreadable::Malformed)?)
            }
        };
        let mut piece = vec![0; PIECE_BYTES];
        while let size @ 1.. = decoder.read(&mut piece).map_err(|_| Unreadable::Malformed)? {
            if !take(piece.get(..size).unwrap_or_default()) {
                return Ok(());
            }
        }
        drop(decoder);
        // Servers differ on whether to read a second member or frame.
        if body.is_empty() { Ok(()) } else { Err(Unreadable::Malformed) }
    }
}
