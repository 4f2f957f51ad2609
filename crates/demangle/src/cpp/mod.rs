//! Itanium C++ names, spelled as the C++ runtime's `__cxa_demangle` spells them for perf.
//!
//! The runtime's function has no bound on time or output. The cpp_demangle crate spells 3% of real
//! names differently, and gets the parameter types of variadic templates wrong.
//!
//! A name is parsed into a graph, since the mangling refers back to earlier parts, and then printed.
//! Template parameters are resolved while printing: one part can mean different types in two places.

mod constraints;
mod expressions;
mod names;
mod print;
mod types;

/// Deep enough for heavy templates, and shallow enough for a worker's stack.
const DEEPEST: u32 = 256;

/// An index into the nodes, which refer only to earlier nodes.
type Id = usize;

enum Node<'a> {
    /// An identifier.
    Name(&'a str),
    /// Anything else that is printed as it is.
    Text(&'a str),
    Number(usize),
    /// Parts with nothing between them.
    Join(Vec<Id>),
    /// Parts with commas between them.
    List(Vec<Id>),
    /// `scope::name`
    Nested(Id, Id),
    /// A name inside a function.
    Local(Id, Id),
    /// A name and the list of its arguments.
    Template(Id, Id),
    /// A constructor or destructor.
    Structor(Id),
    /// The name of a C++20 module. A later name can refer back to it, to say that it belongs there too.
    Module(Id),
    /// `operator T`
    Conversion(Id),
    /// A closure's signature, in which template parameters are its own: the listed ones, then `auto`.
    Closure {
        signature: Id,
        names: Id,
    },
    /// A function's name and type.
    Encoding(Id, Id),
    /// A type and what follows it, such as `*`, `&&` or ` const`.
    Modified(Id, &'a str),
    Function {
        result: Option<Id>,
        parameters: Id,
        qualifiers: Id,
    },
    Array {
        element: Id,
        length: Id,
    },
    MemberPointer {
        member: Id,
        class: Id,
    },
    /// A template parameter, by position.
    Parameter(usize),
    /// A parameter of a template that is nested in another's signature or constraints, by position.
    InnerParameter(usize),
    /// A pattern that is repeated for each element of a pack.
    Expansion(Id),
    /// `sizeof...`
    PackLength(Id),
    /// An expression inside another one: in parentheses, unless it is a name or `Plain`.
    Operand(Id),
    Plain(Id),
}

pub(super) fn demangle(name: &str) -> Option<String> {
    let rest = name.strip_prefix("_Z")?;
    [false, true].into_iter().find_map(|has_old_scopes| {
        let mut parser = Parser { rest, has_old_scopes, ..Parser::default() };
        let root = parser.symbol()?;
        print::print(&parser.nodes, root)
    })
}

#[derive(Default)]
struct Parser<'a> {
    rest: &'a str,
    nodes: Vec<Node<'a>>,
    substitutions: Vec<Id>,
    /// The latest identifier, which is what a constructor is called.
    class_name: &'a str,
    /// Inside `operator T`, template arguments belong to the operator and not to `T`.
    in_conversion: bool,
    /// Two manglings of `A::x` in expressions are in use, and only trying tells them apart.
    has_old_scopes: bool,
    depth: u32,
}

impl<'a> Parser<'a> {
    fn symbol(&mut self) -> Option<Id> {
        let mut parts = vec![self.encoding(true)?];
        while !self.rest.is_empty() {
            let clone = self.clone_suffix()?;
            parts.extend([self.text(" [clone "), self.text(clone), self.text("]")]);
        }
        Some(self.add(Node::Join(parts)))
    }

    /// A word and its numbers, such as `.constprop.0`.
    fn clone_suffix(&mut self) -> Option<&'a str> {
        let start = self.rest;
        self.expect(".")?;
        if self.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_').is_empty() {
            return None;
        }
        while matches!(self.rest.as_bytes(), [b'.', b'0'..=b'9', ..]) {
            self.take(1)?;
            self.digits();
        }
        Some(&start[..start.len() - self.rest.len()])
    }

    fn add(&mut self, node: Node<'a>) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn text(&mut self, text: &'a str) -> Id {
        self.add(Node::Text(text))
    }

    /// `pattern` with each `%` replaced by the next of `parts`.
    fn format(&mut self, pattern: &'a str, parts: &[Id]) -> Id {
        let mut all = Vec::new();
        for (index, text) in pattern.split('%').enumerate() {
            if !text.is_empty() {
                all.push(self.text(text));
            }
            all.extend(parts.get(index));
        }
        self.add(Node::Join(all))
    }

    /// The next byte, or 0 at the end.
    fn peek(&self) -> u8 {
        self.rest.bytes().next().unwrap_or(0)
    }

    fn expect(&mut self, prefix: &str) -> Option<()> {
        self.rest = self.rest.strip_prefix(prefix)?;
        Some(())
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.expect(prefix).is_some()
    }

    /// Takes the first of the codes of `table` that the input starts with, and gives its meaning.
    fn look_up<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        let first = self.peek();
        table.iter().find(|(code, _)| code.as_bytes()[0] == first && self.eat(code)).map(|&(_, meaning)| meaning)
    }

    fn take(&mut self, count: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(count)?;
        self.rest = rest;
        Some(taken)
    }

    fn take_while(&mut self, accept: impl Fn(u8) -> bool) -> &'a str {
        self.take(self.rest.bytes().take_while(|&byte| accept(byte)).count()).unwrap_or_default()
    }

    fn digits(&mut self) -> &'a str {
        self.take_while(|byte| byte.is_ascii_digit())
    }

    /// `_` is 0, `0_` is 1, and so on.
    fn index(&mut self, radix: u32) -> Option<usize> {
        let digits = self.take_while(|byte| char::from(byte).is_digit(radix));
        self.expect("_")?;
        if digits.is_empty() { Some(0) } else { Some(usize::from(u16::from_str_radix(digits, radix).ok()?) + 1) }
    }

    /// An index, counted from 1.
    fn ordinal(&mut self) -> Option<Id> {
        let index = self.index(10)?;
        Some(self.add(Node::Number(index + 1)))
    }

    /// Items up to and including `end`.
    fn list(&mut self, end: &str, item: fn(&mut Self) -> Option<Id>) -> Option<Id> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(item(self)?);
        }
        Some(self.add(Node::List(items)))
    }

    /// Every cycle of the grammar passes through here.
    fn deeper<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let parsed = if self.depth > DEEPEST { None } else { parse(self) };
        self.depth -= 1;
        parsed
    }
}
