//! Prints a parsed name.
//!
//! A type has a left and a right part, and what it declares goes between them: `void (*` and `)(int)`.

use std::fmt::Write;

use super::{DEEPEST, Id, Node};
use crate::Bounded;

/// How many nodes may be visited. Empty packs let a name take time without producing text.
const MOST_STEPS: u32 = 1 << 19;

/// The template whose parameters are in force: an index into [`Printer::templates`].
type Scope = Option<usize>;

/// A node, and the scope that gives its template parameters their meaning.
#[derive(Clone, Copy)]
struct At(Id, Scope);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Simple,
    Function,
    Array,
}

/// The C++ runtime gives a parameter behind a reference the meaning that it had where it was first printed. Where
/// that leads to no argument, the runtime gives up, and here the parameter gets the meaning of its own place.
pub(super) fn print(nodes: &[Node], root: Id) -> Option<String> {
    print_with(nodes, root, Some(vec![None; nodes.len()])).or_else(|| print_with(nodes, root, None))
}

fn print_with(nodes: &[Node], root: Id, first_scopes: Option<Vec<Option<Scope>>>) -> Option<String> {
    let mut printer = Printer {
        nodes,
        text: Bounded::default(),
        last: 0,
        templates: Vec::new(),
        first_scopes,
        arguments: None,
        element: None,
        closure: None,
        depth: 0,
        steps: 0,
    };
    printer.whole(At(root, None))?;
    Some(printer.text.0)
}

struct Printer<'n> {
    nodes: &'n [Node<'n>],
    text: Bounded,
    /// The last byte that was written, even if it was then taken back.
    last: u8,
    /// The arguments of each function template that was entered, and the scope around it.
    templates: Vec<At>,
    /// The scope in which each parameter behind a reference was first printed, if it is to keep that.
    first_scopes: Option<Vec<Option<Scope>>>,
    /// The arguments of the template whose name is being printed.
    arguments: Option<Id>,
    /// Which element of each pack is being printed.
    element: Option<usize>,
    /// The declared template parameters of the closure whose signature is being printed.
    closure: Option<&'n [Id]>,
    depth: u32,
    steps: u32,
}

impl<'n> Printer<'n> {
    fn write(&mut self, text: &str) -> Option<()> {
        self.last = text.bytes().last().unwrap_or(self.last);
        self.text.write_str(text).ok()
    }

    fn step(&mut self) -> Option<()> {
        self.steps += 1;
        (self.steps < MOST_STEPS).then_some(())
    }

    fn deeper<T>(&mut self, visit: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.step().filter(|()| self.depth < 2 * DEEPEST)?;
        self.depth += 1;
        let outcome = visit(self);
        self.depth -= 1;
        outcome
    }

    fn items(&self, id: Id) -> Option<&'n [Id]> {
        if let Node::List(items) = &self.nodes[id] { Some(items) } else { None }
    }

    fn argument(&self, position: usize, scope: Scope) -> Option<At> {
        let At(arguments, outer) = self.templates[scope?];
        Some(At(*self.items(arguments)?.get(position)?, outer))
    }

    /// Replaces a template parameter by its argument.
    fn resolve(&mut self, mut at: At) -> Option<At> {
        while let (&Node::Parameter(position), None) = (&self.nodes[at.0], self.closure) {
            self.step()?;
            at = self.argument(position, at.1)?;
            if let Some((pack, element)) = self.items(at.0).zip(self.element) {
                at.0 = *pack.get(element)?;
            }
        }
        Some(at)
    }

    /// What a modifier applies to, and how it is written once references have collapsed.
    fn modified(&mut self, inner: Id, mut scope: Scope, sign: &'n str) -> Option<(At, &'n str)> {
        let is_reference = sign.starts_with('&');
        if is_reference
            && self.closure.is_none()
            && matches!(self.nodes[inner], Node::Parameter(_))
            && let Some(first_scopes) = &mut self.first_scopes
        {
            scope = *first_scopes[inner].get_or_insert(scope);
        }
        let inner = self.resolve(At(inner, scope))?;
        Some(match self.nodes[inner.0] {
            Node::Modified(target, own @ ("&" | "&&")) if is_reference => {
                (self.resolve(At(target, inner.1))?, if own == "&" { own } else { sign })
            }
            Node::Modified(target, own) if own == sign && sign.starts_with(' ') => {
                (self.resolve(At(target, inner.1))?, sign)
            }
            _ => (inner, sign),
        })
    }

    /// What needs parentheses if `sign` is applied to it. The qualifiers of an array go to its elements.
    fn shape(&mut self, mut at: At, sign: &str) -> Option<Shape> {
        if let Node::Function { .. } = self.nodes[at.0] {
            return Some(Shape::Function);
        }
        while let Node::Modified(inner, " const" | " volatile" | " restrict") = self.nodes[at.0] {
            self.step()?;
            at = self.resolve(At(inner, at.1))?;
        }
        let is_array = matches!(self.nodes[at.0], Node::Array { .. }) && !sign.starts_with(' ');
        Some(if is_array { Shape::Array } else { Shape::Simple })
    }

    fn has_right_part(&mut self, mut at: At) -> Option<bool> {
        loop {
            self.step()?;
            at = self.resolve(at)?;
            match self.nodes[at.0] {
                Node::Modified(inner, sign) => at = self.modified(inner, at.1, sign)?.0,
                Node::MemberPointer { member, .. } => at.0 = member,
                Node::Function { .. } | Node::Array { .. } => return Some(true),
                _ => return Some(false),
            }
        }
    }

    fn whole(&mut self, at: At) -> Option<()> {
        self.left(at)?;
        self.right(at)
    }

    fn open(&mut self, shape: Shape, is_pointer: bool) -> Option<()> {
        match shape {
            Shape::Simple => Some(()),
            Shape::Function if self.last == b' ' || is_pointer && matches!(self.last, b'(' | b'*') => self.write("("),
            _ => self.write(" ("),
        }
    }

    fn left(&mut self, at: At) -> Option<()> {
        let At(id, scope) = self.resolve(at)?;
        self.deeper(|this| match this.nodes[id] {
            Node::Modified(inner, sign) => {
                let (inner, sign) = this.modified(inner, scope, sign)?;
                let shape = this.shape(inner, sign)?;
                this.left(inner)?;
                this.open(shape, !sign.starts_with(' '))?;
                this.write(sign)
            }
            Node::MemberPointer { member, class } => {
                let member = this.resolve(At(member, scope))?;
                let shape = this.shape(member, "*")?;
                this.left(member)?;
                if shape == Shape::Simple { this.write(" ") } else { this.open(shape, false) }?;
                this.whole(At(class, scope))?;
                this.write("::*")
            }
            Node::Function { result: Some(result), .. } => {
                this.left(At(result, scope))?;
                if this.has_right_part(At(result, scope))? { Some(()) } else { this.write(" ") }
            }
            Node::Function { result: None, .. } => Some(()),
            Node::Array { element, .. } => this.left(At(element, scope)),
            _ => this.name(At(id, scope)),
        })
    }

    fn right(&mut self, at: At) -> Option<()> {
        let At(id, scope) = self.resolve(at)?;
        self.deeper(|this| {
            let (inner, sign) = match this.nodes[id] {
                Node::Modified(inner, sign) => this.modified(inner, scope, sign)?,
                Node::MemberPointer { member, .. } => (this.resolve(At(member, scope))?, "*"),
                Node::Function { result, parameters, qualifiers } => {
                    this.enclosed("(", At(parameters, scope), ")")?;
                    this.whole(At(qualifiers, scope))?;
                    return result.map_or(Some(()), |result| this.right(At(result, scope)));
                }
                Node::Array { element, length } => {
                    this.enclosed(if this.last == b']' { "[" } else { " [" }, At(length, scope), "]")?;
                    return this.right(At(element, scope));
                }
                _ => return Some(()),
            };
            if this.shape(inner, sign)? != Shape::Simple {
                this.write(")")?;
            }
            this.right(inner)
        })
    }

    fn enclosed(&mut self, before: &str, at: At, after: &str) -> Option<()> {
        self.write(before)?;
        self.whole(at)?;
        self.write(after)
    }

    /// Prints what has no right part.
    fn name(&mut self, At(id, scope): At) -> Option<()> {
        match self.nodes[id] {
            Node::Name(text) | Node::Text(text) => self.write(text),
            Node::Number(number) => self.write(&number.to_string()),
            Node::Parameter(position) | Node::InnerParameter(position) => match self.closure?.get(position) {
                Some(&name) => self.whole(At(name, scope)),
                None => self.write(&format!("auto:{}", position + 1)),
            },
            Node::Join(ref parts) => parts.iter().try_for_each(|&part| self.whole(At(part, scope))),
            Node::List(ref items) => self.list(items, scope),
            Node::Structor(inner) | Node::Module(inner) | Node::Plain(inner) => self.whole(At(inner, scope)),
            Node::Nested(outer, inner) | Node::Local(outer, inner) => {
                self.whole(At(outer, scope))?;
                self.enclosed("::", At(inner, scope), "")
            }
            Node::Template(name, arguments) => self.template(name, arguments, scope),
            Node::Conversion(target) => {
                let scope = self.enter(self.arguments, scope);
                self.enclosed("operator ", At(target, scope), "")
            }
            Node::Closure { signature, names } => {
                let outer = self.closure.replace(self.items(names)?);
                self.whole(At(signature, scope))?;
                self.closure = outer;
                Some(())
            }
            Node::Encoding(name, function) => self.encoding(name, function, scope),
            Node::Operand(value) => self.operand(At(value, scope)),
            Node::Expansion(pattern) => self.expansion(At(pattern, scope)),
            Node::PackLength(pack) => {
                let length = self.pack_length(At(pack, scope))?.unwrap_or(0);
                self.write(&length.to_string())
            }
            Node::Modified(..) | Node::MemberPointer { .. } | Node::Function { .. } | Node::Array { .. } => None,
        }
    }

    fn enter(&mut self, arguments: Option<Id>, scope: Scope) -> Scope {
        let Some(arguments) = arguments else { return scope };
        self.templates.push(At(arguments, scope));
        Some(self.templates.len() - 1)
    }

    fn encoding(&mut self, name: Id, function: Id, scope: Scope) -> Option<()> {
        let own = if let Node::Local(_, inner) = self.nodes[name] { inner } else { name };
        let arguments = if let Node::Template(_, arguments) = self.nodes[own] { Some(arguments) } else { None };
        let function = At(function, self.enter(arguments, scope));
        self.left(function)?;
        self.whole(At(name, scope))?;
        self.right(function)
    }

    fn template(&mut self, name: Id, arguments: Id, scope: Scope) -> Option<()> {
        let outer = self.arguments.replace(arguments);
        self.whole(At(name, scope))?;
        self.arguments = outer;
        self.enclosed(if self.last == b'<' { " <" } else { "<" }, At(arguments, scope), "")?;
        self.write(if self.last == b'>' { " >" } else { ">" })
    }

    /// The commas before empty packs at the end are taken back.
    fn list(&mut self, items: &[Id], scope: Scope) -> Option<()> {
        let mut end = self.text.0.len();
        for (index, &item) in items.iter().enumerate() {
            self.write(if index > 0 { ", " } else { "" })?;
            let start = self.text.0.len();
            self.whole(At(item, scope))?;
            if self.text.0.len() > start {
                end = self.text.0.len();
            }
        }
        self.text.0.truncate(end);
        Some(())
    }

    fn operand(&mut self, at: At) -> Option<()> {
        match self.nodes[at.0] {
            Node::Name(_) | Node::Nested(..) | Node::Plain(_) => self.whole(at),
            _ => self.enclosed("(", at, ")"),
        }
    }

    fn expansion(&mut self, pattern: At) -> Option<()> {
        let Some(length) = self.pack_length(pattern)? else {
            self.operand(pattern)?;
            return self.write("...");
        };
        let outer = self.element;
        for element in 0..length {
            self.element = Some(element);
            self.enclosed(if element > 0 { ", " } else { "" }, pattern, "")?;
        }
        self.element = outer;
        Some(())
    }

    /// The length of the first pack that a pattern mentions, if it mentions one.
    fn pack_length(&mut self, At(pattern, scope): At) -> Option<Option<usize>> {
        let mut pending = vec![pattern];
        while self.closure.is_none()
            && let Some(id) = pending.pop()
        {
            self.step().filter(|()| pending.len() < MOST_STEPS as usize)?;
            match self.nodes[id] {
                Node::Parameter(position) => {
                    if let Some(pack) = self.argument(position, scope).and_then(|argument| self.items(argument.0)) {
                        return Some(Some(pack.len()));
                    }
                }
                Node::Join(ref parts) | Node::List(ref parts) => pending.extend(parts.iter().rev()),
                Node::Nested(first, second)
                | Node::Local(first, second)
                | Node::Template(first, second)
                | Node::Encoding(first, second)
                | Node::Array { length: first, element: second }
                | Node::MemberPointer { class: first, member: second } => pending.extend([second, first]),
                Node::Function { result, parameters, qualifiers } => {
                    pending.extend([qualifiers, parameters].into_iter().chain(result))
                }
                Node::Modified(inner, _)
                | Node::Conversion(inner)
                | Node::Operand(inner)
                | Node::Plain(inner)
                | Node::PackLength(inner) => {
                    pending.push(inner);
                }
                Node::Name(_)
                | Node::Text(_)
                | Node::Number(_)
                | Node::InnerParameter(_)
                | Node::Module(_)
                | Node::Structor(_)
                | Node::Closure { .. }
                | Node::Expansion(_) => {}
            }
        }
        Some(None)
    }
}
