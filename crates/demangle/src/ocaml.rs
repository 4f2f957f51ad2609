//! OCaml names: `camlList__map_123` is `List.map_123`, and `$2b` is `+`.

pub(super) fn demangle(name: &str) -> Option<String> {
    let mut rest = name.strip_prefix("caml")?.as_bytes();
    if !rest.first()?.is_ascii_uppercase() {
        return None;
    }
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let mut text = Vec::new();
    loop {
        let (byte, after) = match rest {
            [] => return String::from_utf8(text).ok(),
            [b'_', b'_', after @ ..] => (b'.', after),
            [b'$', high, low, after @ ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                ((digit(*high)? * 16 + digit(*low)?) as u8, after)
            }
            [byte, after @ ..] => (*byte, after),
        };
        text.push(byte);
        rest = after;
    }
}
