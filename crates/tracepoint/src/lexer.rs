//! The C tokens of a `print fmt`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    Word(&'a str),
    Number(&'a str),
    /// Between its quotes, escapes intact.
    String(&'a str),
    Char(&'a str),
    Mark(&'a str),
}

pub(crate) fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub(crate) fn tokens(mut text: &str) -> Option<Vec<Token<'_>>> {
    const PAIRS: [&str; 9] = ["->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\0');
        let Some(first) = text.chars().next() else { return Some(tokens) };
        let (token, length) = if is_word(first) {
            let word = text.split(|c| !is_word(c)).next()?;
            (if first.is_ascii_digit() { Token::Number(word) } else { Token::Word(word) }, word.len())
        } else if first == '"' || first == '\'' {
            let mut escaped = false;
            let length = text[1..].find(|c| {
                let closes = c == first && !escaped;
                escaped = c == '\\' && !escaped;
                closes
            })?;
            let inside = &text[1..][..length];
            (if first == '"' { Token::String(inside) } else { Token::Char(inside) }, length + 2)
        } else {
            let length = if PAIRS.iter().any(|pair| text.starts_with(pair)) { 2 } else { first.len_utf8() };
            (Token::Mark(&text[..length]), length)
        };
        tokens.push(token);
        text = &text[length..];
    }
}

pub(crate) fn unescape(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        out.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            None => byte,
            Some(b'n') => b'\n',
            Some(b't') => b'\t',
            Some(b'r') => b'\r',
            Some(b'0') => 0,
            Some(other) => other,
        });
    }
    out
}
