//! Parses types.

use super::{Id, Node, Parser};

const BUILT_IN: [(&str, &str); 32] = [
    ("v", "void"),
    ("i", "int"),
    ("c", "char"),
    ("b", "bool"),
    ("j", "unsigned int"),
    ("l", "long"),
    ("m", "unsigned long"),
    ("d", "double"),
    ("f", "float"),
    ("a", "signed char"),
    ("h", "unsigned char"),
    ("s", "short"),
    ("t", "unsigned short"),
    ("x", "long long"),
    ("y", "unsigned long long"),
    ("n", "__int128"),
    ("o", "unsigned __int128"),
    ("e", "long double"),
    ("g", "__float128"),
    ("w", "wchar_t"),
    ("z", "..."),
    ("Da", "auto"),
    ("Dc", "decltype(auto)"),
    ("Dd", "decimal64"),
    ("De", "decimal128"),
    ("Df", "decimal32"),
    ("Dh", "half"),
    ("Di", "char32_t"),
    ("Dn", "decltype(nullptr)"),
    ("Ds", "char16_t"),
    ("Du", "char8_t"),
    ("DF16b", "std::bfloat16_t"),
];
const QUALIFIERS: [(&str, &str); 3] = [("r", " restrict"), ("V", " volatile"), ("K", " const")];
const MODIFIERS: [(&str, &str); 5] = [("P", "*"), ("R", "&"), ("O", "&&"), ("C", " _Complex"), ("G", " _Imaginary")];

impl Parser<'_> {
    pub(super) fn any_type(&mut self) -> Option<Id> {
        if let Some(name) = self.look_up(&BUILT_IN) {
            return Some(self.text(name));
        }
        if self.eat("DF") {
            let digits = self.digits();
            let bits = self.text(digits);
            let pattern = self.look_up(&[("_", "_Float%"), ("x", "_Float%x")])?;
            return Some(self.format(pattern, &[bits]));
        }
        if let Some(pattern) = self.look_up(&[("DB", "_BitInt(%)"), ("DU", "unsigned _BitInt(%)")]) {
            let bits = self.length()?;
            let id = self.format(pattern, &[bits]);
            self.substitutions.push(id);
            return Some(id);
        }
        let id = if self.is_at_substitution() && !self.rest.starts_with("St") {
            let earlier = self.substitution()?;
            if self.peek() != b'I' {
                return Some(earlier);
            }
            self.with_arguments(earlier)?
        } else {
            self.deeper(Self::compound_type)?
        };
        self.substitutions.push(id);
        Some(id)
    }

    fn compound_type(&mut self) -> Option<Id> {
        if let Some(sign) = self.look_up(&MODIFIERS) {
            let inner = self.any_type()?;
            return Some(self.add(Node::Modified(inner, sign)));
        }
        let unqualified = self.rest.trim_start_matches(['r', 'V', 'K']);
        if matches!(unqualified.as_bytes(), [b'F', ..] | [b'D', b'o' | b'O' | b'w' | b'x', ..]) {
            return self.function_type();
        }
        if unqualified.len() < self.rest.len() {
            let qualifiers: Vec<&str> = std::iter::from_fn(|| self.look_up(&QUALIFIERS)).collect();
            let inner = self.any_type()?;
            return Some(qualifiers.into_iter().rfold(inner, |inner, text| self.add(Node::Modified(inner, text))));
        }
        if let Some(pattern) = self.look_up(&[("Ts", "struct %"), ("Tu", "union %"), ("Te", "enum %")]) {
            let name = self.name()?.id;
            return Some(self.format(pattern, &[name]));
        }
        match self.rest.as_bytes() {
            [b'T', ..] => {
                let parameter = self.template_parameter()?;
                if self.peek() != b'I' || self.in_conversion {
                    return Some(parameter);
                }
                self.substitutions.push(parameter);
                self.with_arguments(parameter)
            }
            [b'A', ..] => {
                let length = self.take(1).and_then(|_| self.length())?;
                let element = self.any_type()?;
                Some(self.add(Node::Array { element, length }))
            }
            [b'M', ..] => {
                let class = self.take(1).and_then(|_| self.any_type())?;
                let member = self.any_type()?;
                Some(self.add(Node::MemberPointer { member, class }))
            }
            [b'D', ..] => self.extended_type(),
            [b'u', ..] => {
                let name = self.take(1).and_then(|_| self.identifier())?;
                if !self.eat("I") {
                    return Some(name);
                }
                // A trait that is built into the compiler, such as `__decay(T)`.
                let arguments = self.list("E", Self::template_argument)?;
                Some(self.format("%(%)", &[name, arguments]))
            }
            [b'U', b'0'..=b'9', ..] => {
                let qualifier = self.take(1).and_then(|_| self.identifier())?;
                let qualifier = self.with_arguments(qualifier)?;
                let inner = self.any_type()?;
                Some(self.format("% %", &[inner, qualifier]))
            }
            _ => Some(self.name()?.id),
        }
    }

    fn extended_type(&mut self) -> Option<Id> {
        match self.take(2)? {
            "Dp" => self.any_type().map(|pattern| self.add(Node::Expansion(pattern))),
            "Dt" | "DT" => {
                let value = self.expression()?;
                self.expect("E").map(|()| self.format("decltype (%)", &[value]))
            }
            "Dk" => self.name().map(|concept| self.format("% auto", &[concept.id])),
            "Dy" => {
                let parts = [self.any_type()?, self.expression()?];
                Some(self.format("(%)...[%]", &parts))
            }
            "DK" => self.name().map(|concept| self.format("% decltype(auto)", &[concept.id])),
            "Dv" => {
                self.eat("_");
                let length = self.length()?;
                let element = self.any_type()?;
                Some(self.format("% __vector(%)", &[element, length]))
            }
            _ => None,
        }
    }

    /// The length of an array or vector, and the `_` after it.
    fn length(&mut self) -> Option<Id> {
        let digits = self.digits();
        let length = if digits.is_empty() && self.peek() != b'_' { self.expression()? } else { self.text(digits) };
        self.expect("_").map(|()| length)
    }

    fn function_type(&mut self) -> Option<Id> {
        let mut qualifiers = self.function_qualifiers()?;
        self.expect("F")?;
        self.eat("Y");
        let result = Some(self.any_type()?);
        let parameters = self.parameters()?;
        qualifiers.extend(self.look_up(&[("R", " &"), ("O", " &&")]).map(|text| self.text(text)));
        self.expect("E")?;
        let qualifiers = self.add(Node::Join(qualifiers));
        Some(self.add(Node::Function { result, parameters, qualifiers }))
    }

    /// What follows a function's parameters, in the order that it is printed in.
    pub(super) fn function_qualifiers(&mut self) -> Option<Vec<Id>> {
        let mut all = Vec::new();
        loop {
            let simple =
                self.look_up(&QUALIFIERS).or_else(|| self.look_up(&[("Do", " noexcept"), ("Dx", " transaction_safe")]));
            all.push(if let Some(text) = simple {
                self.text(text)
            } else if self.eat("DO") {
                let condition = self.expression()?;
                self.expect("E").map(|()| self.format(" noexcept(%)", &[condition]))?
            } else if self.eat("Dw") {
                let types = self.list("E", Self::any_type)?;
                self.format(" throw(%)", &[types])
            } else {
                all.reverse();
                return Some(all);
            });
        }
    }

    pub(super) fn parameters(&mut self) -> Option<Id> {
        let mut types = vec![self.any_type()?];
        while !matches!(self.rest.as_bytes(), [] | [b'E' | b'Q' | b'.', ..] | [b'R' | b'O', b'E', ..]) {
            types.push(self.any_type()?);
        }
        if matches!(types[..], [only] if matches!(self.nodes[only], Node::Text("void"))) {
            types.clear();
        }
        Some(self.add(Node::List(types)))
    }

    pub(super) fn template_parameter(&mut self) -> Option<Id> {
        if self.eat("TL") {
            let _level = self.index(10)?;
            let position = self.index(10)?;
            return Some(self.add(Node::InnerParameter(position)));
        }
        let position = self.expect("T").and_then(|()| self.index(10))?;
        Some(self.add(Node::Parameter(position)))
    }
}
