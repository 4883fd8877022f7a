//! The spellings of paths and hosts, for requests and for the literals in a policy alike.

use std::borrow::Cow;

use memchr::memmem;
use smallvec::SmallVec;

/// Decodes the escapes that mean the same as their character, and writes the rest in upper case.
pub fn normalise_escapes(path: &[u8]) -> Vec<u8> {
    decode_where(
        path,
        |byte| !matches!(byte, b'!' | b'#'..=b',' | b'/' | b':' | b';' | b'=' | b'?' | b'@' | b'['..=b']'),
    )
}

fn decode_where(mut rest: &[u8], decodes: impl Fn(u8) -> bool) -> Vec<u8> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    let mut decoded = Vec::with_capacity(rest.len());
    loop {
        rest = match rest {
            [b'%', high, low, tail @ ..] if let Some((upper, lower)) = hex(high).zip(hex(low)) => {
                match upper << 4 | lower {
                    byte if decodes(byte) => decoded.push(byte),
                    _ => {
                        decoded.extend([b'%', high.to_ascii_uppercase(), low.to_ascii_uppercase()])
                    }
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
pub fn path_readings(raw: &[u8]) -> SmallVec<[Cow<'_, [u8]>; 1]> {
    let mut follows_slash = false;
    let is_plain = raw.iter().all(|byte| {
        let pair = (std::mem::replace(&mut follows_slash, *byte == b'/'), byte);
        !matches!(pair, (_, b'%' | b';' | b'\\') | (true, b'/' | b'.'))
    });
    if is_plain {
        return [Cow::Borrowed(raw)].into();
    }
    let (without_parameters, decoded) = (drop_parameters(raw), decode_all(raw));
    let decodings = distinct([
        normalise_escapes(raw),
        normalise_escapes(&without_parameters),
        decoded.clone(),
        decode_all(&without_parameters),
        drop_parameters(&decoded),
    ]);
    // Servers differ over which of these comes first.
    let resolved = decodings.iter().flat_map(|path| match memmem::find(path, b"//") {
        None => vec![remove_dot_segments(path)],
        Some(_) => vec![
            merge_slashes(remove_dot_segments(path)),
            remove_dot_segments(&merge_slashes(path.clone())),
        ],
    });
    // Spaces and non-ASCII text can only be sent escaped, so even the raw reading decodes them.
    let as_sent = decode_where(raw, |byte| byte == b' ' || !byte.is_ascii());
    distinct(resolved.chain([as_sent])).into_iter().map(Cow::Owned).collect()
}

/// One spelling for all that a lenient server takes for the same path, but for letter case.
pub fn lenient_path(raw: &[u8]) -> Vec<u8> {
    let mut path =
        remove_dot_segments(&merge_slashes(drop_parameters(&decode_all(&drop_parameters(raw)))));
    path.truncate(without_final_slash(&path).len().max(1));
    path
}

fn decode_all(path: &[u8]) -> Vec<u8> {
    let mut decoded = decode_where(path, |_| true);
    decoded.iter_mut().filter(|byte| **byte == b'\\').for_each(|byte| *byte = b'/');
    decoded
}

fn distinct(paths: impl IntoIterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
    let mut kept = Vec::new();
    for path in paths {
        if !kept.contains(&path) {
            kept.push(path);
        }
    }
    kept
}

pub fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
}

/// Splits at the first `separator`. The second part is empty if there is none.
pub fn split_at(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    let end = memchr::memchr(separator, text).unwrap_or(text.len());
    (text.get(..end).unwrap_or_default(), text.get(end + 1..).unwrap_or_default())
}

fn drop_parameters(path: &[u8]) -> Vec<u8> {
    let (mut kept, mut is_parameter) = (path.to_vec(), false);
    kept.retain(|byte| {
        is_parameter = *byte == b';' || (is_parameter && *byte != b'/');
        !is_parameter
    });
    kept
}

fn merge_slashes(mut path: Vec<u8>) -> Vec<u8> {
    path.dedup_by(|byte, previous| *byte == b'/' && *previous == b'/');
    path
}

/// RFC 3986, section 5.2.4. It goes byte by byte, since copying short segments costs more.
fn remove_dot_segments(path: &[u8]) -> Vec<u8> {
    let (mut kept, mut rest) = (Vec::with_capacity(path.len()), path);
    loop {
        rest = match rest {
            [b'/', b'.', tail @ ..] if matches!(tail, [] | [b'/', ..]) => tail,
            [b'/', b'.', b'.', tail @ ..] if matches!(tail, [] | [b'/', ..]) => {
                kept.truncate(kept.iter().rposition(|byte| *byte == b'/').unwrap_or(0));
                tail
            }
            [byte, tail @ ..] => {
                kept.push(*byte);
                tail
            }
            [] => break,
        }
    }
    if path.ends_with(b"/.") || path.ends_with(b"/..") {
        kept.push(b'/');
    }
    kept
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
