//! The spellings of paths and hosts, for requests and for the literals in a policy alike.

use std::borrow::Cow;

use percent_encoding::{percent_decode, percent_encode_byte};

/// Decodes the escapes that mean the same as their character, and writes the rest in upper case.
pub fn normalise_escapes(path: &[u8]) -> Vec<u8> {
    decode_where(path, |byte| !b":/?#[]@!$&'()*+,;=%\\".contains(&byte))
}

fn decode_where(mut rest: &[u8], decodes: impl Fn(u8) -> bool) -> Vec<u8> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    let mut decoded = Vec::with_capacity(rest.len());
    loop {
        rest = match rest {
            [b'%', high, low, tail @ ..] if let (Some(high), Some(low)) = (hex(high), hex(low)) => {
                match high << 4 | low {
                    byte if decodes(byte) => decoded.push(byte),
                    byte => decoded.extend(percent_encode_byte(byte).bytes()),
                }
                tail
            }
            [byte, tail @ ..] => {
                decoded.push(*byte);
                tail
            }
            [] => return decoded,
        }
    }
}

/// Every way in which a server might read a path that has no query, the normal form first.
pub fn path_readings(raw: &[u8]) -> Vec<Cow<'_, [u8]>> {
    let is_plain = !raw.iter().any(|byte| b"%;\\".contains(byte))
        && !raw.windows(2).any(|pair| pair == b"//" || pair == b"/.");
    if is_plain {
        return vec![Cow::Borrowed(raw)];
    }
    let decode_all = |path: &[u8]| -> Vec<u8> {
        percent_decode(path).map(|byte| if byte == b'\\' { b'/' } else { byte }).collect()
    };
    let without_parameters = drop_parameters(raw);
    let decodings = [
        normalise_escapes(raw),
        normalise_escapes(&without_parameters),
        decode_all(raw),
        decode_all(&without_parameters),
        drop_parameters(&decode_all(raw)),
    ];
    let resolved = decodings.iter().flat_map(|path| {
        [merge_slashes(&remove_dot_segments(path)), remove_dot_segments(&merge_slashes(path))]
    });
    // Spaces and non-ASCII text can only be sent escaped, so even the raw reading decodes them.
    let as_sent = decode_where(raw, |byte| byte == b' ' || !byte.is_ascii());

    let mut readings: Vec<Cow<[u8]>> = Vec::new();
    for reading in resolved.chain([as_sent]).map(Cow::Owned) {
        if !readings.contains(&reading) {
            readings.push(reading);
        }
    }
    readings
}

pub fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
}

/// Splits at the first `separator`. The second part is empty if there is none.
pub fn split_at(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    let mut parts = text.splitn(2, |&byte| byte == separator);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

fn drop_parameters(path: &[u8]) -> Vec<u8> {
    segments(path).map(|segment| split_at(segment, b';').0).collect::<Vec<_>>().join(&b'/')
}

fn merge_slashes(path: &[u8]) -> Vec<u8> {
    let mut merged = path.to_vec();
    merged.dedup_by(|byte, previous| *byte == b'/' && *previous == b'/');
    merged
}

/// RFC 3986, section 5.2.4.
fn remove_dot_segments(path: &[u8]) -> Vec<u8> {
    let mut kept: Vec<&[u8]> = Vec::new();
    let mut ends_in_dots = false;
    for segment in segments(path) {
        ends_in_dots = matches!(segment, b"." | b"..");
        if !ends_in_dots {
            kept.push(segment);
        } else if segment == b".." && kept.len() > 1 {
            kept.pop();
        }
    }
    if ends_in_dots {
        kept.push(b"");
    }
    kept.join(&b'/')
}

pub fn without_final_slash(path: &[u8]) -> &[u8] {
    path.strip_suffix(b"/").unwrap_or(path)
}

/// In lower case, with no port or final dot.
pub fn normalise_host(authority: &[u8]) -> Vec<u8> {
    let host = match authority {
        [b'[', ..] => authority.split_inclusive(|&byte| byte == b']').next().unwrap_or_default(),
        _ => split_at(authority, b':').0,
    };
    host.strip_suffix(b".").unwrap_or(host).to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_reading_is_the_normal_form() {
        for (raw, normal) in [
            ("/a/b", "/a/b"),
            ("//a///b/", "/a/b/"),
            ("/a/./b/../c", "/a/c"),
            ("/a/%2e%2E/b", "/b"),
            ("/../../a", "/a"),
            ("/a/..", "/"),
            ("/%61%2fb%zz%", "/a%2Fb%zz%"),
            ("/caf%c3%A9", "/café"),
            ("/%2561", "/%2561"),
            ("/a;v=1", "/a;v=1"),
        ] {
            assert_eq!(*path_readings(raw.as_bytes())[0], *normal.as_bytes(), "{raw}");
        }
    }

    #[test]
    fn a_lenient_server_s_reading_is_among_them() {
        for raw in ["/a%2Fb", "/a;x/b;y", "/x/..;/a/b", "/a\\b", "/a;x%2Fy/b", "/a/x//../b"] {
            assert!(path_readings(raw.as_bytes()).iter().any(|path| **path == *b"/a/b"), "{raw}");
        }
    }

    #[test]
    fn hosts_lose_case_port_and_final_dot() {
        assert_eq!(normalise_host(b"API.Example.com.:8443"), b"api.example.com");
        assert_eq!(normalise_host(b"[2001:DB8::1]:80"), b"[2001:db8::1]");
    }
}
