//! How deep an answer nests. It reads the text, since an answer is passed on and never parsed whole.

/// Whether `json` nests more than `max_depth` levels.
pub fn nests_deeper(json: &[u8], max_depth: u8) -> bool {
    let (mut depth, mut is_in_string, mut bytes) = (0_u8, false, json.iter());
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) if depth == max_depth => return true,
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}
