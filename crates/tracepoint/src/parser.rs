//! Parses the C expressions of a `print fmt`, folding constants. `None` means that the format cannot be evaluated.

use crate::Field;
use crate::data::Kernel;
use crate::expr::{Expr, Names, Operator};
use crate::lexer::{Token, tokens, unescape};
use crate::slot::{Integer, Shape, Slot};

/// Bounds the recursion of both parsing and evaluation.
const MAX_DEPTH: u32 = 160;

/// Returns the printf string and its arguments.
pub(crate) fn parse(text: &str, fields: &[Field], kernel: &Kernel) -> Option<(Vec<u8>, Vec<Expr>)> {
    let tokens = tokens(text)?;
    let mut parser = Parser { rest: &tokens, fields, kernel, nesting: 0 };
    let template = parser.string()?;
    let mut arguments = Vec::new();
    while parser.eat(",") {
        arguments.push(parser.expression()?.expr);
    }
    parser.rest.is_empty().then_some((template, arguments))
}

struct Typed {
    expr: Expr,
    kind: Integer,
    depth: u32,
}

impl Typed {
    fn leaf(expr: Expr, kind: Integer) -> Self {
        Self { expr, kind, depth: 0 }
    }

    fn constant(value: u64, kind: Integer) -> Self {
        Self::leaf(Expr::Constant(value), kind)
    }

    fn above(depth: u32, expr: Expr, kind: Integer) -> Option<Self> {
        (depth < MAX_DEPTH).then_some(Self { expr, kind, depth: depth + 1 })
    }

    fn value(&self) -> Option<u64> {
        if let Expr::Constant(value) = self.expr { Some(value) } else { None }
    }

    fn cast(self, to: Integer) -> Option<Self> {
        match self.value() {
            Some(value) => Some(Self::constant(to.convert(value), to)),
            None if to.size == 8 => Some(Self { kind: to, ..self }),
            None => Self::above(self.depth, Expr::Cast(to, Box::new(self.expr)), to),
        }
    }

    fn binary(self, operator: Operator, right: Self) -> Option<Self> {
        use Operator::*;
        let operands = match operator {
            ShiftLeft | ShiftRight => self.kind.common(self.kind),
            _ => self.kind.common(right.kind),
        };
        let kind = match operator {
            Less | LessOrEqual | Greater | GreaterOrEqual | Equal | NotEqual | And | Or => Integer::INT,
            _ => operands,
        };
        if let (Some(left), Some(right)) = (self.value(), right.value()) {
            return Some(Self::constant(operator.apply(operands, left, right), kind));
        }
        let depth = self.depth.max(right.depth);
        Self::above(depth, Expr::Binary(operator, operands, Box::new([self.expr, right.expr])), kind)
    }
}

struct Parser<'a> {
    rest: &'a [Token<'a>],
    fields: &'a [Field],
    kernel: &'a Kernel,
    nesting: u32,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Option<Token<'a>> {
        self.rest.split_off_first().copied()
    }

    fn eat(&mut self, mark: &str) -> bool {
        self.rest.first() == Some(&Token::Mark(mark)) && self.next().is_some()
    }

    fn expect(&mut self, mark: &str) -> Option<()> {
        self.eat(mark).then_some(())
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Option<Typed>) -> Option<Typed> {
        self.nesting += 1;
        let parsed = if self.nesting < MAX_DEPTH { parse(self) } else { None };
        self.nesting -= 1;
        parsed
    }

    fn long(&self) -> Integer {
        Integer { size: self.kernel.long_size, signed: false }
    }

    /// One or more adjacent string literals.
    fn string(&mut self) -> Option<Vec<u8>> {
        let mut text = None;
        while let Some(Token::String(part)) = self.rest.first() {
            text.get_or_insert_with(Vec::new).extend(unescape(part.as_bytes()));
            self.next();
        }
        text
    }

    fn expression(&mut self) -> Option<Typed> {
        let test = self.operators(0)?;
        if !self.eat("?") {
            return Some(test);
        }
        let yes = self.nested(Self::expression)?;
        self.expect(":")?;
        let no = self.nested(Self::expression)?;
        if let Some(value) = test.value() {
            return Some(if value != 0 { yes } else { no });
        }
        let depth = test.depth.max(yes.depth).max(no.depth);
        let kind = yes.kind.common(no.kind);
        Typed::above(depth, Expr::Choice(Box::new([test.expr, yes.expr, no.expr])), kind)
    }

    fn operators(&mut self, weakest: u8) -> Option<Typed> {
        let mut left = self.nested(Self::unary)?;
        while let Some((operator, strength)) = self.rest.first().and_then(infix).filter(|found| found.1 >= weakest) {
            self.next();
            self.nesting += 1;
            left = left.binary(operator, self.operators(strength + 1)?)?;
            self.nesting -= 1;
        }
        Some(left)
    }

    fn unary(&mut self) -> Option<Typed> {
        let int = |value| Typed::constant(value, Integer::INT);
        if let Some(text) = self.string() {
            return Some(Typed::leaf(Expr::Text(text), self.long()));
        }
        let operand = match self.next()? {
            Token::Mark("-") => return int(0).binary(Operator::Subtract, self.nested(Self::unary)?),
            Token::Mark("~") => return int(u64::MAX).binary(Operator::BitXor, self.nested(Self::unary)?),
            Token::Mark("!") => return int(0).binary(Operator::Equal, self.nested(Self::unary)?),
            Token::Mark("+") => return self.nested(Self::unary),
            // An address is only ever of use to a `%p` extension, which takes the field's bytes.
            Token::Mark("&") => return self.nested(Self::unary).filter(|operand| operand.expr.slot().is_some()),
            Token::Mark("*") => return element(self.nested(Self::unary)?, int(0)),
            Token::Mark("(") => match self.type_name(true) {
                Some(Some(to)) => return self.nested(Self::unary)?.cast(to),
                Some(None) => return self.nested(Self::unary)?.cast(Integer::U64),
                None => self.parenthesised()?,
            },
            Token::Number(text) => number(text, self.kernel.long_size)?,
            Token::Char(text) => int((*unescape(text.as_bytes()).first()?).into()),
            Token::Word(word) => self.word(word)?,
            Token::Mark(_) | Token::String(_) => return None,
        };
        self.postfix(operand)
    }

    fn parenthesised(&mut self) -> Option<Typed> {
        if let [Token::Word("REC"), Token::Mark(")"), rest @ ..] = self.rest {
            self.rest = rest;
            return self.word("REC");
        }
        let inner = self.expression()?;
        self.expect(")").map(|()| inner)
    }

    fn postfix(&mut self, operand: Typed) -> Option<Typed> {
        if !self.eat("[") {
            return Some(operand);
        }
        let index = self.expression()?;
        self.expect("]")?;
        element(operand, index)
    }

    /// Takes a type and its closing parenthesis, if they are next. The inner `None` is a type of unknown size.
    fn type_name(&mut self, in_cast: bool) -> Option<Option<Integer>> {
        let words = self.rest.iter().map_while(|token| if let Token::Word(word) = token { Some(*word) } else { None });
        let count = words.clone().count();
        let stars = self.rest[count..].iter().take_while(|token| **token == Token::Mark("*")).count();
        let [Token::Mark(")"), after @ ..] = &self.rest[count + stars..] else { return None };
        let known = if stars > 0 { Some(self.long()) } else { Integer::named(words, self.kernel.long_size) };
        // A lone unknown word is a typedef, not a variable, only if an operand follows.
        let operand_follows = after.first().is_some_and(|token| match token {
            Token::Mark(mark) => matches!(*mark, "(" | "~" | "!"),
            _ => true,
        });
        if count == 0 || (in_cast && count == 1 && known.is_none() && !operand_follows) {
            return None;
        }
        self.rest = after;
        Some(known)
    }

    fn word(&mut self, word: &str) -> Option<Typed> {
        if word == "REC" {
            self.expect("->")?;
            return self.field().map(field_value);
        }
        if !self.eat("(") {
            return Some(match enumerator(word) {
                Some(value) => Typed::constant(value, Integer::INT),
                None => Typed::leaf(Expr::Unknown, Integer::U64),
            });
        }
        if word == "sizeof" {
            let size = match self.type_name(false) {
                Some(kind) => kind?.size.into(),
                None => self.parenthesised().map(|of| of.expr.slot().map_or(of.kind.size.into(), |slot| slot.size))?,
            };
            return Some(Typed::constant(size.into(), self.long()));
        }
        let call = self.call(word)?;
        self.expect(")").map(|()| call)
    }

    fn field(&mut self) -> Option<Slot> {
        let Token::Word(name) = self.next()? else { return None };
        self.fields.iter().find(|field| field.name() == name).map(|field| field.slot)
    }

    fn argument(&mut self) -> Option<Typed> {
        self.expect(",")?;
        self.expression()
    }

    fn call(&mut self, name: &str) -> Option<Typed> {
        let text = |expr| Typed::leaf(expr, Integer::U64);
        if let Some(what) = name.strip_prefix("__get_rel_").or_else(|| name.strip_prefix("__get_")) {
            let slot = self.field()?;
            return match what {
                "str" | "dynamic_array" | "sockaddr" => Some(text(Expr::Field(slot))),
                "dynamic_array_len" => Some(Typed::leaf(Expr::Length(slot), Integer::INT.unsigned())),
                "bitmask" => Some(text(Expr::Bitmask(slot))),
                "cpumask" => Some(text(Expr::CpuList(slot))),
                _ => None,
            };
        }
        if name == "__print_dynamic_array" {
            let data = self.field()?;
            return self.array(data, Typed::constant(i32::MAX as u64, Integer::INT));
        }
        let first = self.expression()?;
        let width = first.kind.common(first.kind).unsigned();
        let expr = match name {
            "__print_flags" | "__print_flags_u64" => {
                let Expr::Text(separator) = self.argument()?.expr else { return None };
                Expr::Flags { value: Box::new(first.expr), width, separator, names: self.names(Integer::U64)? }
            }
            "__print_symbolic" | "__print_symbolic_u64" => {
                Expr::Symbolic { value: Box::new(first.expr), width, names: self.names(width)? }
            }
            "__print_hex" | "__print_hex_str" => {
                let data = first.expr.slot()?;
                let length = self.argument()?;
                let separator: &[u8] = if name == "__print_hex" { b" " } else { b"" };
                return Typed::above(length.depth, Expr::Hex { data, length: Box::new(length.expr), separator }, width);
            }
            "__print_array" => {
                let count = self.argument()?;
                return self.array(first.expr.slot()?, count);
            }
            "__builtin_expect" => return self.argument().map(|_| first),
            "__builtin_constant_p" => return Some(Typed::constant(first.value().is_some().into(), Integer::INT)),
            _ => {
                let size = match name.strip_prefix("__builtin_bswap").or_else(|| name.strip_prefix("__fswab"))? {
                    "16" => 2,
                    "32" => 4,
                    "64" => 8,
                    _ => return None,
                };
                let kind = Integer { size, signed: false };
                return Typed::above(first.depth, Expr::SwapBytes(kind, Box::new(first.expr)), kind);
            }
        };
        Typed::above(first.depth, expr, Integer::U64)
    }

    fn array(&mut self, data: Slot, count: Typed) -> Option<Typed> {
        let element_size = self.argument()?.value().filter(|size| matches!(size, 1 | 2 | 4 | 8))? as u8;
        Typed::above(count.depth, Expr::Array { data, count: Box::new(count.expr), element_size }, Integer::U64)
    }

    /// A list of `, { value, "name" }`. Entries whose value is not known are left out.
    fn names(&mut self, width: Integer) -> Option<Names> {
        let mut names = Vec::new();
        while self.eat(",") {
            if !self.eat("{") || self.eat("}") {
                continue;
            }
            let value = self.expression()?;
            let name = self.argument()?;
            self.expect("}")?;
            if let (Some(value), Expr::Text(name)) = (value.value(), name.expr) {
                names.push((width.convert(value), name));
            }
        }
        Some(names)
    }
}

fn field_value(slot: Slot) -> Typed {
    Typed::leaf(Expr::Field(slot), if slot.shape == Shape::Scalar { slot.element } else { Integer::U64 })
}

fn element(array: Typed, index: Typed) -> Option<Typed> {
    let slot = array.expr.slot().filter(|slot| slot.shape != Shape::Scalar)?;
    Typed::above(index.depth, Expr::Element(slot, Box::new(index.expr)), slot.element)
}

fn infix(token: &Token<'_>) -> Option<(Operator, u8)> {
    let Token::Mark(mark) = token else { return None };
    Some(match *mark {
        "*" => (Operator::Multiply, 9),
        "/" => (Operator::Divide, 9),
        "%" => (Operator::Remainder, 9),
        "+" => (Operator::Add, 8),
        "-" => (Operator::Subtract, 8),
        "<<" => (Operator::ShiftLeft, 7),
        ">>" => (Operator::ShiftRight, 7),
        "<" => (Operator::Less, 6),
        "<=" => (Operator::LessOrEqual, 6),
        ">" => (Operator::Greater, 6),
        ">=" => (Operator::GreaterOrEqual, 6),
        "==" => (Operator::Equal, 5),
        "!=" => (Operator::NotEqual, 5),
        "&" => (Operator::BitAnd, 4),
        "^" => (Operator::BitXor, 3),
        "|" => (Operator::BitOr, 2),
        "&&" => (Operator::And, 1),
        "||" => (Operator::Or, 0),
        _ => return None,
    })
}

fn number(text: &str, long_size: u8) -> Option<Typed> {
    let text = text.to_ascii_lowercase();
    let digits = text.trim_end_matches(['u', 'l']);
    let value = match digits.as_bytes() {
        [b'0', b'x', ..] => u64::from_str_radix(&digits[2..], 16),
        [b'0', b'b', ..] => u64::from_str_radix(&digits[2..], 2),
        [b'0', ..] => u64::from_str_radix(digits, 8),
        _ => digits.parse(),
    };
    let value = value.ok()?;
    let size = match text.matches('l').count() {
        _ if value > u32::MAX.into() => 8,
        0 => 4,
        1 => long_size,
        _ => 8,
    };
    Some(Typed::constant(value, Integer { size, signed: !text.contains('u') && value >> (8 * size - 1) == 0 }))
}

/// Names that kernels before 4.1 left in common formats, where later ones put the values.
fn enumerator(name: &str) -> Option<u64> {
    Some(match name {
        "HI_SOFTIRQ" | "HRTIMER_NORESTART" | "false" | "NULL" => 0,
        "TIMER_SOFTIRQ" | "HRTIMER_RESTART" | "true" => 1,
        "NET_TX_SOFTIRQ" => 2,
        "NET_RX_SOFTIRQ" => 3,
        "BLOCK_SOFTIRQ" => 4,
        "BLOCK_IOPOLL_SOFTIRQ" | "IRQ_POLL_SOFTIRQ" => 5,
        "TASKLET_SOFTIRQ" => 6,
        "SCHED_SOFTIRQ" => 7,
        "HRTIMER_SOFTIRQ" => 8,
        "RCU_SOFTIRQ" => 9,
        _ => return None,
    })
}
