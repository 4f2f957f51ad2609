//! Parses the names of functions, data and classes.

use super::expressions::OPERATORS;
use super::{Id, Node, Parser};

#[derive(Clone, Copy)]
enum Subject {
    Type,
    Name,
    Function,
    Argument,
    /// A function, after this many adjustments of `this`.
    Thunk(u8),
}

const SPECIAL: [(&str, (&str, Subject)); 14] = [
    ("TV", ("vtable for %", Subject::Type)),
    ("TT", ("VTT for %", Subject::Type)),
    ("TI", ("typeinfo for %", Subject::Type)),
    ("TS", ("typeinfo name for %", Subject::Type)),
    ("TH", ("TLS init function for %", Subject::Name)),
    ("TW", ("TLS wrapper function for %", Subject::Name)),
    ("TA", ("template parameter object for %", Subject::Argument)),
    ("Th", ("non-virtual thunk to %", Subject::Thunk(1))),
    ("Tv", ("virtual thunk to %", Subject::Thunk(2))),
    ("Tc", ("covariant return thunk to %", Subject::Thunk(0))),
    ("GV", ("guard variable for %", Subject::Name)),
    ("GA", ("hidden alias for %", Subject::Function)),
    ("GTt", ("transaction clone for %", Subject::Function)),
    ("GTn", ("non-transaction clone for %", Subject::Function)),
];

/// Each abbreviation's usual text, its text before a constructor, and that constructor's name.
const STANDARD: [(&str, [&str; 3]); 7] = [
    ("St", ["std", "std", ""]),
    ("Sa", ["std::allocator", "std::allocator", "allocator"]),
    ("Sb", ["std::basic_string", "std::basic_string", "basic_string"]),
    ("Ss", ["std::string", "std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "basic_string"]),
    ("Si", ["std::istream", "std::basic_istream<char, std::char_traits<char> >", "basic_istream"]),
    ("So", ["std::ostream", "std::basic_ostream<char, std::char_traits<char> >", "basic_ostream"]),
    ("Sd", ["std::iostream", "std::basic_iostream<char, std::char_traits<char> >", "basic_iostream"]),
];

/// A name, and the qualifiers of `this` if it is a method's.
pub(super) struct Name {
    pub id: Id,
    qualifiers: Vec<Id>,
    /// The method's first parameter is declared with `this`.
    has_explicit_object: bool,
}

impl Name {
    fn plain(id: Id) -> Self {
        Self { id, qualifiers: Vec::new(), has_explicit_object: false }
    }
}

impl<'a> Parser<'a> {
    /// A function with its type, a variable, or something that the compiler made for one.
    pub(super) fn encoding(&mut self, shows_result: bool) -> Option<Id> {
        self.deeper(|this| {
            if matches!(this.peek(), b'T' | b'G') {
                return this.special_name();
            }
            let Name { id, qualifiers, has_explicit_object } = this.name()?;
            if matches!(this.peek(), 0 | b'E' | b'.') {
                return Some(id);
            }
            if this.eat("Ua9enable_ifI") {
                this.list("E", Self::template_argument)?;
            }
            let result = if this.has_result(id) { Some(this.any_type()?) } else { None };
            let mut parameters = this.parameters()?;
            if has_explicit_object {
                parameters = this.format("this %", &[parameters]);
            }
            this.skip_requires_clause()?;
            let qualifiers = this.add(Node::Join(qualifiers));
            let result = if shows_result { result } else { None };
            let function = this.add(Node::Function { result, parameters, qualifiers });
            Some(this.add(Node::Encoding(id, function)))
        })
    }

    /// Only templates have their result mangled, and not those that cannot declare one.
    fn has_result(&self, mut name: Id) -> bool {
        let mut is_template = false;
        loop {
            name = match self.nodes[name] {
                Node::Local(_, inner) => inner,
                Node::Nested(_, inner) if is_template => inner,
                Node::Template(inner, _) if !is_template => {
                    is_template = true;
                    inner
                }
                Node::Structor(_) | Node::Conversion(_) => return false,
                _ => return is_template,
            };
        }
    }

    fn special_name(&mut self) -> Option<Id> {
        if self.eat("TC") {
            let derived = self.any_type()?;
            self.skip_offsets(1)?;
            let base = self.any_type()?;
            return Some(self.format("construction vtable for %-in-%", &[base, derived]));
        }
        if self.eat("GR") {
            let variable = self.name()?.id;
            // The name may have taken a lone `_` for its discriminator.
            let number = if matches!(self.peek(), 0 | b'.' | b'E') { 0 } else { self.index(36)? };
            let number = self.add(Node::Number(number));
            return Some(self.format("reference temporary #% for %", &[number, variable]));
        }
        if self.eat("GI") {
            let module = self.module()??;
            return Some(self.format("initializer for module %", &[module]));
        }
        let (pattern, subject) = self.look_up(&SPECIAL)?;
        let subject = match subject {
            Subject::Type => self.any_type()?,
            Subject::Name => self.name()?.id,
            Subject::Argument => self.template_argument()?,
            Subject::Function => self.inner_encoding()?,
            Subject::Thunk(0) => {
                for _ in ["this", "result"] {
                    let count = self.look_up(&[("h", 1), ("v", 2)])?;
                    self.skip_offsets(count)?;
                }
                self.inner_encoding()?
            }
            Subject::Thunk(count) => self.skip_offsets(count).and_then(|()| self.inner_encoding())?,
        };
        Some(self.format(pattern, &[subject]))
    }

    /// A function that is mentioned in another name. A local one is shown without its result.
    pub(super) fn inner_encoding(&mut self) -> Option<Id> {
        self.encoding(self.peek() != b'Z')
    }

    fn skip_offsets(&mut self, count: u8) -> Option<()> {
        (0..count).try_for_each(|_| {
            self.eat("n");
            self.digits();
            self.expect("_")
        })
    }

    pub(super) fn name(&mut self) -> Option<Name> {
        if self.eat("N") {
            let has_explicit_object = self.eat("H");
            let mut qualifiers = self.function_qualifiers()?;
            qualifiers.extend(self.look_up(&[("R", " &"), ("O", " &&")]).map(|text| self.text(text)));
            return Some(Name { id: self.scopes(true)?, qualifiers, has_explicit_object });
        }
        if self.eat("Z") {
            return self.deeper(Self::local_name);
        }
        let scope = self.eat("St").then(|| self.add(Node::Name("std")));
        let is_substitution = self.is_at_substitution();
        let mut id = if is_substitution { self.substitution()? } else { self.name_in(scope)? };
        if self.peek() == b'I' {
            self.substitutions.extend((!is_substitution).then_some(id));
            id = self.with_arguments(id)?;
        }
        Some(Name::plain(id))
    }

    /// The parts of `a::b<c>::d`, up to and including the closing `E`.
    pub(super) fn scopes(&mut self, are_substitutable: bool) -> Option<Id> {
        let mut scope = None;
        loop {
            let id = match (self.rest.as_bytes(), scope) {
                (_, None) if self.is_at_substitution() => {
                    scope = Some(self.substitution()?);
                    continue;
                }
                // Marks the variable in whose initialiser a closure is.
                ([b'M', ..], _) => {
                    self.take(1)?;
                    continue;
                }
                ([b'D', b'T' | b't', ..], None) => self.any_type()?,
                ([b'T', ..], None) => self.template_parameter()?,
                ([b'I', ..], Some(name)) => self.with_arguments(name)?,
                _ => self.name_in(scope)?,
            };
            if self.eat("E") {
                return Some(id);
            }
            self.substitutions.extend(are_substitutable.then_some(id));
            scope = Some(id);
        }
    }

    fn local_name(&mut self) -> Option<Name> {
        let mut function = self.encoding(false)?;
        self.expect("E")?;
        let inner = if self.eat("s") {
            Name::plain(self.add(Node::Name("string literal")))
        } else {
            if self.eat("d") {
                let number = self.ordinal()?;
                function = self.format("%::{default arg#%}", &[function, number]);
            }
            self.name()?
        };
        self.skip_discriminator();
        Some(Name { id: self.add(Node::Local(function, inner.id)), ..inner })
    }

    fn skip_discriminator(&mut self) {
        if self.eat("__") {
            self.digits();
            self.eat("_");
        } else if self.eat("_") {
            self.digits();
        }
    }

    /// One unqualified name, joined to its scope.
    pub(super) fn name_in(&mut self, scope: Option<Id>) -> Option<Id> {
        let module = self.module()?;
        let is_friend = self.eat("F");
        let mut id = self.unqualified_name()?;
        if is_friend {
            id = self.format("%[friend]", &[id]);
        }
        if let Some(module) = module {
            id = self.format("%@%", &[id, module]);
        }
        id = self.with_tags(id)?;
        Some(scope.map_or(id, |scope| self.add(Node::Nested(scope, id))))
    }

    /// The module that the next name belongs to, if it belongs to one.
    fn module(&mut self) -> Option<Option<Id>> {
        let mut module = if self.is_at_earlier_module() { Some(self.substitution()?) } else { None };
        while let Some(separator) = self.look_up(&[("WP", "%:%"), ("W", "%.%")]) {
            let part = self.identifier()?;
            let name = module.map_or(part, |outer| self.format(separator, &[outer, part]));
            module = Some(self.add(Node::Module(name)));
            self.substitutions.extend(module);
        }
        Some(module)
    }

    fn is_at_earlier_module(&mut self) -> bool {
        let start = self.rest;
        let earlier = self.numbered_substitution();
        self.rest = start;
        earlier.is_some_and(|id| matches!(self.nodes[id], Node::Module(_)))
    }

    /// Whether an earlier name or type comes next. An earlier module is only the start of a new name.
    pub(super) fn is_at_substitution(&mut self) -> bool {
        self.peek() == b'S' && !self.is_at_earlier_module()
    }

    fn unqualified_name(&mut self) -> Option<Id> {
        match self.rest.as_bytes() {
            [b'0'..=b'9', ..] => self.identifier(),
            [b'L', b'a'..=b'z', ..] => self.take(1).and_then(|_| self.operator_name()),
            [b'L', ..] => {
                let id = self.take(1).and_then(|_| self.identifier());
                self.skip_discriminator();
                id
            }
            [b'C', b'I', b'1'..=b'5', ..] => {
                self.take(3)?;
                self.any_type()?;
                Some(self.structor("%"))
            }
            [b'C', b'1'..=b'5', ..] => self.take(2).map(|_| self.structor("%")),
            [b'D', b'0'..=b'5', ..] => self.take(2).map(|_| self.structor("~%")),
            [b'D', b'C', ..] => {
                let names = self.take(2).and_then(|_| self.list("E", Self::identifier))?;
                Some(self.format("[%]", &[names]))
            }
            [b'U', b't', ..] => {
                let number = self.take(2).and_then(|_| self.ordinal())?;
                let id = self.format("{unnamed type#%}", &[number]);
                self.substitutions.push(id);
                Some(id)
            }
            [b'U', b'l', ..] => self.take(2).and_then(|_| self.closure()),
            [b'U', b'b', ..] => {
                let number = self.take(2).and_then(|_| self.ordinal())?;
                Some(self.format("{block#%}", &[number]))
            }
            _ => self.operator_name(),
        }
    }

    fn closure(&mut self) -> Option<Id> {
        let mut names = Vec::new();
        let mut declarations = Vec::new();
        while self.is_at_declaration() {
            let pattern = if self.rest.trim_start_matches("Tp").starts_with("Tn") { "$N%" } else { "$T%" };
            let kind = self.declaration()?;
            let position = self.add(Node::Number(names.len()));
            let name = self.format(pattern, &[position]);
            names.push(name);
            declarations.push(self.format("% %", &[kind, name]));
        }
        self.skip_requires_clause()?;
        let pattern = if names.is_empty() { "%(%)" } else { "<%>(%)" };
        let parts = [self.add(Node::List(declarations)), self.parameters()?];
        self.skip_requires_clause()?;
        let signature = self.format(pattern, &parts);
        let names = self.add(Node::List(names));
        let parts = [self.add(Node::Closure { signature, names }), self.expect("E").and_then(|()| self.ordinal())?];
        Some(self.format("{lambda%#%}", &parts))
    }

    fn is_at_declaration(&self) -> bool {
        matches!(self.rest.as_bytes(), [b'T', b'y' | b'n' | b'p' | b't' | b'k', ..])
    }

    /// The kind of a template parameter.
    fn declaration(&mut self) -> Option<Id> {
        self.deeper(|this| match this.take(2)? {
            "Ty" => Some(this.text("typename")),
            "Tn" => this.any_type(),
            "Tk" => Some(this.name()?.id),
            "Tp" => this.declaration().map(|kind| this.format("%...", &[kind])),
            "Tt" => this.constrained_list(Self::declaration).map(|kinds| this.format("template<%> class", &[kinds])),
            _ => None,
        })
    }

    fn structor(&mut self, pattern: &'a str) -> Id {
        let class = self.text(self.class_name);
        let name = self.format(pattern, &[class]);
        self.add(Node::Structor(name))
    }

    fn operator_name(&mut self) -> Option<Id> {
        self.eat("on");
        if self.eat("cv") {
            let outer = std::mem::replace(&mut self.in_conversion, true);
            let target = self.any_type()?;
            self.in_conversion = outer;
            return Some(self.add(Node::Conversion(target)));
        }
        if self.eat("li") {
            let suffix = self.identifier()?;
            return Some(self.format("operator\"\" %", &[suffix]));
        }
        if let [b'v', b'0'..=b'9', ..] = self.rest.as_bytes() {
            let name = self.take(2).and_then(|_| self.identifier())?;
            return Some(self.format("operator %", &[name]));
        }
        let (sign, _) = self.look_up(OPERATORS)?;
        let pattern = if sign.starts_with(char::is_alphabetic) { "operator %" } else { "operator%" };
        let sign = self.text(sign.trim_end());
        Some(self.format(pattern, &[sign]))
    }

    pub(super) fn source_name(&mut self) -> Option<&'a str> {
        let length = self.digits().parse().ok().filter(|&length| length > 0)?;
        self.take(length)
    }

    pub(super) fn identifier(&mut self) -> Option<Id> {
        let name = self.source_name()?;
        let is_anonymous =
            name.strip_prefix("_GLOBAL_").is_some_and(|rest| matches!(rest.as_bytes(), [b'.' | b'_' | b'$', b'N', ..]));
        self.class_name = if is_anonymous { "(anonymous namespace)" } else { name };
        Some(self.add(Node::Name(self.class_name)))
    }

    fn with_tags(&mut self, mut id: Id) -> Option<Id> {
        while self.eat("B") {
            let tag = self.source_name().map(|tag| self.text(tag))?;
            let is_structor = matches!(self.nodes[id], Node::Structor(_));
            id = self.format("%[abi:%]", &[id, tag]);
            if is_structor {
                id = self.add(Node::Structor(id));
            }
        }
        Some(id)
    }

    fn numbered_substitution(&mut self) -> Option<Id> {
        let index = self.expect("S").and_then(|()| self.index(36))?;
        self.substitutions.get(index).copied()
    }

    pub(super) fn substitution(&mut self) -> Option<Id> {
        let Some([short, full, class_name]) = self.look_up(&STANDARD) else {
            return self.numbered_substitution();
        };
        self.class_name = class_name;
        let plain =
            self.text(if matches!(self.rest.as_bytes(), [b'C' | b'D', b'0'..=b'5', ..]) { full } else { short });
        let tagged = self.with_tags(plain)?;
        self.substitutions.extend((tagged != plain).then_some(tagged));
        Some(tagged)
    }

    /// `name`, with the template arguments that follow if there are any.
    pub(super) fn with_arguments(&mut self, name: Id) -> Option<Id> {
        if !self.eat("I") {
            return Some(name);
        }
        let outer = (self.class_name, std::mem::take(&mut self.in_conversion));
        let arguments = self.constrained_list(Self::template_argument)?;
        (self.class_name, self.in_conversion) = outer;
        Some(self.add(Node::Template(name, arguments)))
    }

    pub(super) fn template_argument(&mut self) -> Option<Id> {
        self.deeper(|this| match this.peek() {
            b'X' => {
                let value = this.take(1).and_then(|_| this.expression());
                this.expect("E").and(value)
            }
            b'L' => this.expression(),
            b'T' if this.is_at_declaration() => this.declaration().and_then(|_| this.template_argument()),
            b'I' | b'J' => this.take(1).and_then(|_| this.list("E", Self::template_argument)),
            _ => this.any_type(),
        })
    }
}
