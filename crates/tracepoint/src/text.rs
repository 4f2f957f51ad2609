//! Appending numbers and padding, without the cost of `fmt`.

pub(crate) fn digits<const BASE: u64>(mut value: u64, at_least: usize, out: &mut Vec<u8>) {
    let mut buffer = [0; 22];
    let mut start = buffer.len();
    while value != 0 {
        start -= 1;
        buffer[start] = b"0123456789abcdef"[(value % BASE) as usize];
        value /= BASE;
    }
    out.resize(out.len() + at_least.saturating_sub(buffer.len() - start), b'0');
    out.extend_from_slice(&buffer[start..]);
}

pub(crate) fn decimal(value: u64, out: &mut Vec<u8>) {
    digits::<10>(value, 1, out);
}

pub(crate) fn prefixed_hex(value: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(b"0x");
    digits::<16>(value, 1, out);
}

pub(crate) fn hex_bytes<'a>(bytes: impl IntoIterator<Item = &'a u8>, separator: &[u8], out: &mut Vec<u8>) {
    joined(bytes, separator, out, |&byte, out| digits::<16>(byte.into(), 2, out));
}

pub(crate) fn joined<T>(
    items: impl IntoIterator<Item = T>,
    separator: &[u8],
    out: &mut Vec<u8>,
    mut print: impl FnMut(T, &mut Vec<u8>),
) {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(separator);
        }
        print(item, out);
    }
}

/// Inserts `count` copies of `fill` at `at`.
pub(crate) fn insert(fill: u8, count: usize, at: usize, out: &mut Vec<u8>) {
    out.resize(out.len() + count, fill);
    out[at..].rotate_right(count);
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
