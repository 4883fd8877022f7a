//! Text as lenient servers compare it.

/// One spelling for all letter cases. Going through upper case makes `ß` and `ss`, or `ſ` and `s`,
/// the same.
pub fn fold_fully(text: &str) -> String {
    let upper = text.chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    upper.flat_map(char::to_lowercase).collect()
}

/// The same for bytes, without surrounding white space. What is not UTF-8 stays as it is, or all
/// such values would become one.
pub fn fold_and_trim(bytes: &[u8]) -> Vec<u8> {
    if let Ok(text) = str::from_utf8(bytes) {
        // Java's and PHP's `trim` take control characters for white space.
        let text =
            text.trim_matches(|it: char| it.is_whitespace() || it <= ' ' || it == '\u{feff}');
        return if text.is_ascii() { text.to_ascii_lowercase() } else { fold_fully(text) }.into();
    }
    let chunks = bytes.trim_ascii().utf8_chunks();
    chunks
        .flat_map(|chunk| [fold_fully(chunk.valid()).as_bytes(), chunk.invalid()].concat())
        .collect()
}
