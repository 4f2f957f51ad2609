//! Parses the expressions in template arguments and `decltype`.

use super::{Id, Node, Parser};

#[derive(Clone, Copy)]
pub(super) enum Form {
    Prefix,
    /// Before or after its operand.
    Step,
    Binary,
    Member,
    Call,
    Subscript,
    Choice,
    New,
}

pub(super) const OPERATORS: &[(&str, (&str, Form))] = &[
    ("aN", ("&=", Form::Binary)),
    ("aS", ("=", Form::Binary)),
    ("aa", ("&&", Form::Binary)),
    ("ad", ("&", Form::Prefix)),
    ("an", ("&", Form::Binary)),
    ("aw", ("co_await ", Form::Prefix)),
    ("az", ("alignof ", Form::Prefix)),
    ("cl", ("()", Form::Call)),
    ("cm", (",", Form::Binary)),
    ("co", ("~", Form::Prefix)),
    ("dV", ("/=", Form::Binary)),
    ("da", ("delete[] ", Form::Prefix)),
    ("de", ("*", Form::Prefix)),
    ("dl", ("delete ", Form::Prefix)),
    ("ds", (".*", Form::Binary)),
    ("dt", (".", Form::Member)),
    ("dv", ("/", Form::Binary)),
    ("eO", ("^=", Form::Binary)),
    ("eo", ("^", Form::Binary)),
    ("eq", ("==", Form::Binary)),
    ("ge", (">=", Form::Binary)),
    ("gt", (">", Form::Binary)),
    ("ix", ("[]", Form::Subscript)),
    ("lS", ("<<=", Form::Binary)),
    ("le", ("<=", Form::Binary)),
    ("ls", ("<<", Form::Binary)),
    ("lt", ("<", Form::Binary)),
    ("mI", ("-=", Form::Binary)),
    ("mL", ("*=", Form::Binary)),
    ("mi", ("-", Form::Binary)),
    ("ml", ("*", Form::Binary)),
    ("mm", ("--", Form::Step)),
    ("na", ("new[]", Form::New)),
    ("ne", ("!=", Form::Binary)),
    ("ng", ("-", Form::Prefix)),
    ("nt", ("!", Form::Prefix)),
    ("nw", ("new", Form::New)),
    ("oR", ("|=", Form::Binary)),
    ("oo", ("||", Form::Binary)),
    ("or", ("|", Form::Binary)),
    ("pL", ("+=", Form::Binary)),
    ("pl", ("+", Form::Binary)),
    ("pm", ("->*", Form::Binary)),
    ("pp", ("++", Form::Step)),
    ("ps", ("+", Form::Prefix)),
    ("pt", ("->", Form::Member)),
    ("qu", ("?", Form::Choice)),
    ("rM", ("%=", Form::Binary)),
    ("rS", (">>=", Form::Binary)),
    ("rm", ("%", Form::Binary)),
    ("rs", (">>", Form::Binary)),
    ("ss", ("<=>", Form::Binary)),
    ("sz", ("sizeof ", Form::Prefix)),
    ("tw", ("throw ", Form::Prefix)),
];

const CASTS: [(&str, &str); 4] = [
    ("cc", "const_cast<%>(%)"),
    ("dc", "dynamic_cast<%>(%)"),
    ("rc", "reinterpret_cast<%>(%)"),
    ("sc", "static_cast<%>(%)"),
];
const INTEGER_SUFFIXES: [(&str, &str); 6] = [("i", ""), ("j", "u"), ("l", "l"), ("m", "ul"), ("x", "ll"), ("y", "ull")];

impl<'a> Parser<'a> {
    pub(super) fn expression(&mut self) -> Option<Id> {
        self.deeper(|this| match this.rest.as_bytes() {
            [b'L', ..] => this.take(1).and_then(|_| this.literal()),
            [b'T', ..] => this.template_parameter(),
            [b'0'..=b'9', ..] | [b'o' | b'd', b'n', ..] => this.unresolved_name(None),
            [b'f', b'p', ..] | [b'f', b'L', b'0'..=b'9', ..] => this.function_parameter(),
            [b'u', ..] => {
                let name = this.take(1).and_then(|_| this.identifier())?;
                let arguments = this.list("E", Self::template_argument)?;
                Some(this.format("%(%)", &[name, arguments]))
            }
            _ => match this.look_up(OPERATORS) {
                Some((sign, form)) => this.operation(sign, form),
                None => this.keyword_expression(),
            },
        })
    }

    fn operand(&mut self) -> Option<Id> {
        self.expression().map(|value| self.add(Node::Operand(value)))
    }

    fn unresolved_name(&mut self, scope: Option<Id>) -> Option<Id> {
        if !self.eat("dn") {
            return self.name_in(scope).and_then(|name| self.with_arguments(name));
        }
        let class = if self.peek().is_ascii_digit() {
            self.identifier().and_then(|name| self.with_arguments(name))?
        } else {
            self.any_type()?
        };
        let destructor = self.format("~%", &[class]);
        Some(self.add(scope.map_or(Node::Plain(destructor), |scope| Node::Nested(scope, destructor))))
    }

    /// A function's parameter, by position. Its qualifiers, and how far out its function is, are not shown.
    fn function_parameter(&mut self) -> Option<Id> {
        let id = if self.eat("fpT") {
            self.text("this")
        } else {
            if !self.eat("fp") {
                self.expect("fL")?;
                self.digits();
                self.expect("p")?;
            }
            self.take_while(|byte| matches!(byte, b'r' | b'V' | b'K'));
            let position = self.ordinal()?;
            self.format("{parm#%}", &[position])
        };
        Some(self.add(Node::Plain(id)))
    }

    /// What a designator in braces is followed by: another designator, or `=` and a value.
    fn designated(&mut self) -> Option<Id> {
        if let [b'd', b'i' | b'x' | b'X', ..] = self.rest.as_bytes() {
            return self.expression();
        }
        self.operand().map(|value| self.format("=%", &[value]))
    }

    /// A part of an object, as a template argument: its type, the object, its offset, and the path through unions.
    fn subobject(&mut self) -> Option<Vec<Id>> {
        let part = self.any_type()?;
        let object = self.expression()?;
        let offset = self.offset();
        while self.eat("_") {
            self.digits();
        }
        self.eat("p");
        self.expect("E").map(|()| vec![object, part, offset])
    }

    fn offset(&mut self) -> Id {
        let pattern = if self.eat("n") { "-%" } else { "%" };
        let digits = self.digits();
        let digits = self.text(if digits.is_empty() { "0" } else { digits });
        self.format(pattern, &[digits])
    }

    fn operation(&mut self, sign: &'a str, form: Form) -> Option<Id> {
        let symbol = self.text(sign);
        let (pattern, parts) = match form {
            Form::Prefix if sign == "&" => ("%%", vec![symbol, self.addressed()?]),
            Form::Step if !self.eat("_") => ("%%", vec![self.operand()?, symbol]),
            Form::Prefix | Form::Step => ("%%", vec![symbol, self.operand()?]),
            // A bare `>` would seem to close the template arguments.
            Form::Binary => (if sign == ">" { "(%%%)" } else { "%%%" }, vec![self.operand()?, symbol, self.operand()?]),
            Form::Member => {
                let object = self.operand()?;
                let is_qualified = self.rest.starts_with("sr") || self.rest.starts_with("gs");
                let member = if is_qualified { self.expression()? } else { self.unresolved_name(None)? };
                ("%%%", vec![object, symbol, self.add(Node::Operand(member))])
            }
            Form::Call => {
                let callee = self.expression()?;
                let callee = if let Node::Encoding(name, _) = self.nodes[callee] { name } else { callee };
                ("%(%)", vec![self.add(Node::Operand(callee)), self.list("E", Self::expression)?])
            }
            Form::Subscript => ("%[%]", vec![self.operand()?, self.expression()?]),
            Form::Choice => ("%?% : %", vec![self.operand()?, self.operand()?, self.operand()?]),
            Form::New => {
                let place = if self.eat("_") { None } else { Some(self.list("_", Self::expression)?) };
                let mut parts =
                    vec![place.map_or(self.text(""), |place| self.format("(%) ", &[place])), self.any_type()?];
                if self.eat("pi") {
                    parts.push(self.list("E", Self::expression).map(|values| self.format("(%)", &[values]))?);
                } else if !self.eat("E") {
                    parts.push(self.expression()?);
                }
                ("new %%%", parts)
            }
        };
        Some(self.format(pattern, &parts))
    }

    /// The operand of `&`. A function in a scope is shown by its name alone, unless `this` is qualified.
    fn addressed(&mut self) -> Option<Id> {
        let mut target = self.expression()?;
        if let Node::Encoding(name, function) = self.nodes[target]
            && let (Node::Nested(..), Node::Function { qualifiers, .. }) = (&self.nodes[name], &self.nodes[function])
            && matches!(&self.nodes[*qualifiers], Node::Join(all) if all.is_empty())
        {
            target = name;
        }
        Some(self.add(Node::Operand(target)))
    }

    fn keyword_expression(&mut self) -> Option<Id> {
        if let Some(pattern) = self.look_up(&CASTS) {
            let parts = [self.any_type()?, self.expression()?];
            return Some(self.format(pattern, &parts));
        }
        let code = self.take(2)?;
        let (pattern, parts) = match code {
            "sr" => {
                let is_path = !self.has_old_scopes && self.peek().is_ascii_digit();
                let scope = if is_path { self.scopes(false)? } else { self.any_type()? };
                return self.unresolved_name(Some(scope));
            }
            "sp" => return self.expression().map(|pattern| self.add(Node::Expansion(pattern))),
            "sZ" => return self.expression().map(|pack| self.add(Node::PackLength(pack))),
            "sP" => ("sizeof...(%)", vec![self.list("E", Self::template_argument)?]),
            "sy" => ("%...[%]", vec![self.operand()?, self.expression()?]),
            "rq" => ("requires {% }", vec![self.requirements()?]),
            "rQ" => ("requires (%) {% }", vec![self.list("_", Self::any_type)?, self.requirements()?]),
            "di" => (".%%", vec![self.identifier()?, self.designated()?]),
            "dx" => ("[%]%", vec![self.expression()?, self.designated()?]),
            "dX" => ("[% ... %]%", vec![self.expression()?, self.expression()?, self.designated()?]),
            "so" => ("%.<% at offset %>", self.subobject()?),
            "mc" => {
                let parts = vec![self.any_type()?, self.operand()?];
                self.offset();
                self.expect("E")?;
                ("(%)%", parts)
            }
            "cp" => ("(%)(%)", vec![self.expression()?, self.list("E", Self::expression)?]),
            "ti" => ("typeid (%)", vec![self.any_type()?]),
            "te" => ("typeid (%)", vec![self.expression()?]),
            "il" => ("{%}", vec![self.list("E", Self::expression)?]),
            "tl" => ("%{%}", vec![self.any_type()?, self.list("E", Self::expression)?]),
            "cv" => {
                let target = self.any_type()?;
                let value = if self.eat("_") { self.list("E", Self::expression)? } else { self.expression()? };
                ("(%)%", vec![target, self.add(Node::Operand(value))])
            }
            "st" => ("sizeof (%)", vec![self.any_type()?]),
            "at" => ("alignof (%)", vec![self.any_type()?]),
            "nx" => ("noexcept(%)", vec![self.expression()?]),
            "gs" => ("::%", vec![self.expression()?]),
            "tr" => ("throw", Vec::new()),
            "fl" | "fr" | "fL" | "fR" => {
                let sign = self.look_up(OPERATORS).map(|(sign, _)| self.text(sign))?;
                match code {
                    "fl" => ("(...%%)", vec![sign, self.operand()?]),
                    "fr" => ("(%%...)", vec![self.operand()?, sign]),
                    _ => ("(%%...%%)", vec![self.operand()?, sign, sign, self.operand()?]),
                }
            }
            _ => return None,
        };
        let id = self.format(pattern, &parts);
        Some(if matches!(code, "il" | "tl") { self.add(Node::Plain(id)) } else { id })
    }

    /// What follows `L`, up to and including `E`.
    fn literal(&mut self) -> Option<Id> {
        if let Some(word) = self.look_up(&[("b0E", "false"), ("b1E", "true"), ("DnE", "decltype(nullptr)")]) {
            return Some(self.text(word));
        }
        let id = if self.eat("_Z") || self.eat("Z") {
            self.inner_encoding()?
        } else if let Some(suffix) = self.look_up(&INTEGER_SUFFIXES) {
            let parts = [self.value(), self.text(suffix)];
            self.format("%%", &parts)
        } else {
            let pattern = if matches!(self.peek(), b'd'..=b'g') { "(%)[%]" } else { "(%)%" };
            let parts = [self.any_type()?, self.value()];
            self.format(pattern, &parts)
        };
        self.expect("E").map(|()| id)
    }

    fn value(&mut self) -> Id {
        let pattern = if self.eat("n") { "-%" } else { "%" };
        let digits = self.take_while(|byte| byte != b'E');
        let digits = self.text(digits);
        self.format(pattern, &[digits])
    }
}
