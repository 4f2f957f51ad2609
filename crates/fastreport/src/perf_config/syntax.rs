//! The syntax of perf's configuration files, which is that of early Git: `[section]`, `name = value`, comments
//! after `#` or `;`, and values with quotes, escapes and continued lines.

use std::iter::Peekable;
use std::str::Chars;

#[derive(Debug, PartialEq, Eq)]
pub struct Assignment {
    /// `section.name`, in lower case.
    pub key: String,
    /// A name that stands alone has the value `true`.
    pub value: String,
    pub line: usize,
}

#[derive(Debug, Default)]
pub struct Parsed {
    pub assignments: Vec<Assignment>,
    /// The line that could not be understood. As in perf, nothing after it is read.
    pub bad_line: Option<usize>,
}

/// The longest section name that perf accepts.
const LONGEST_SECTION: usize = 128;

pub fn parse(text: &str) -> Parsed {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let mut reader = Reader { rest: text.chars().peekable(), line: 1 };
    let mut parsed = Parsed::default();
    let mut section = String::new();
    while let Some(&first) = reader.rest.peek() {
        let line = reader.line;
        let understood = match first {
            '#' | ';' => reader.skip_comment(),
            '[' => reader.section().map(|name| section = name),
            _ if first.is_whitespace() => reader.next().map(drop),
            _ => reader.name_and_value().map(|(name, value)| {
                parsed.assignments.push(Assignment { key: format!("{section}.{name}"), value, line });
            }),
        };
        if understood.is_none() {
            parsed.bad_line = Some(line);
            break;
        }
    }
    parsed
}

struct Reader<'a> {
    rest: Peekable<Chars<'a>>,
    line: usize,
}

impl Reader<'_> {
    fn next(&mut self) -> Option<char> {
        let next = self.rest.next()?;
        self.line += usize::from(next == '\n');
        Some(next)
    }

    /// The characters of this line, for as long as they are accepted.
    fn take_while(&mut self, accept: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.rest.next_if(|&next| next != '\n' && accept(next))).collect()
    }

    fn skip_comment(&mut self) -> Option<()> {
        self.take_while(|_| true);
        Some(())
    }

    fn section(&mut self) -> Option<String> {
        self.next();
        let name = self.take_while(|next| next != ']');
        (self.next()? == ']' && name.len() <= LONGEST_SECTION).then(|| name.to_ascii_lowercase())
    }

    fn name_and_value(&mut self) -> Option<(String, String)> {
        let name = self.take_while(|next| next.is_ascii_alphanumeric() || matches!(next, '-' | '_'));
        if !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return None;
        }
        self.take_while(char::is_whitespace);
        let value = match self.next() {
            None | Some('\n') => "true".into(),
            Some('=') => self.value()?,
            _ => return None,
        };
        Some((name.to_ascii_lowercase(), value))
    }

    /// Outside quotes, blanks at either end are dropped, and those inside count as one space.
    fn value(&mut self) -> Option<String> {
        let mut value = String::new();
        let mut is_quoted = false;
        let mut owes_space = false;
        loop {
            let next = match self.next() {
                None | Some('\n') => return (!is_quoted).then_some(value),
                Some(next) => next,
            };
            if !is_quoted && matches!(next, '#' | ';') {
                return self.skip_comment().map(|()| value);
            }
            if !is_quoted && next.is_whitespace() {
                owes_space = !value.is_empty();
                continue;
            }
            if std::mem::take(&mut owes_space) {
                value.push(' ');
            }
            match next {
                '"' => is_quoted = !is_quoted,
                '\\' => match self.next()? {
                    '\n' => {}
                    't' => value.push('\t'),
                    'b' => value.push('\u{8}'),
                    'n' => value.push('\n'),
                    escaped @ ('\\' | '"') => value.push(escaped),
                    _ => return None,
                },
                _ => value.push(next),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    fn listed(text: &str) -> Vec<String> {
        parse(text).assignments.iter().map(|entry| format!("{}: {}={}", entry.line, entry.key, entry.value)).collect()
    }

    #[test]
    fn values_lose_their_quotes_comments_and_blanks() {
        let text =
            "# mine\n[Report]\n\tsort_order = comm,\\\nsym ; why\n children\n[buildid] dir = \"/a  #b\\\\\"   c  d ";
        let expected = ["3: report.sort_order=comm,sym", "5: report.children=true", "6: buildid.dir=/a  #b\\ c d"];
        assert_eq!(listed(text), expected);
        assert_eq!(listed(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), expected);
        assert_eq!(parse(text).bad_line, None);
    }

    #[test]
    fn reading_stops_at_a_bad_line() {
        for bad in ["[open", "two words", "a = \"open", "a = \\q", "= 1", "9 = 1"] {
            let text = format!("[s]\nkept = 1\n{bad}\nlost = 1\n");
            assert_eq!(listed(&text), ["2: s.kept=1"], "{bad}");
            assert_eq!(parse(&text).bad_line, Some(3), "{bad}");
        }
    }
}
