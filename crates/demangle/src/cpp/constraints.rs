//! Parses `requires` clauses and expressions.
//!
//! A clause is read for the parts that the rest of the name refers back to, and is not shown. It can be many
//! times as long as the name, and its template parameters include those of partial specializations, whose
//! arguments the name does not hold.

use super::{Id, Node, Parser};

impl Parser<'_> {
    pub(super) fn skip_requires_clause(&mut self) -> Option<()> {
        if self.eat("Q") {
            self.expression()?;
        }
        Some(())
    }

    /// A template's parameters or arguments and its `requires` clause, up to and including `E`.
    pub(super) fn constrained_list(&mut self, item: fn(&mut Self) -> Option<Id>) -> Option<Id> {
        let mut items = Vec::new();
        while !matches!(self.peek(), b'E' | b'Q') {
            items.push(item(self)?);
        }
        self.skip_requires_clause()?;
        self.expect("E").map(|()| self.add(Node::List(items)))
    }

    /// The body of a `requires` expression, up to and including `E`.
    pub(super) fn requirements(&mut self) -> Option<Id> {
        let mut all = Vec::new();
        while !self.eat("E") {
            all.push(self.requirement()?);
        }
        Some(self.add(Node::Join(all)))
    }

    fn requirement(&mut self) -> Option<Id> {
        let (pattern, parts) = match self.take(1)? {
            "T" => (" typename %;", vec![self.any_type()?]),
            "Q" => (" requires %;", vec![self.expression()?]),
            "X" => {
                let value = self.expression()?;
                let is_noexcept = self.eat("N");
                match (is_noexcept, self.eat("R")) {
                    (false, false) => (" %;", vec![value]),
                    (true, false) => (" {%} noexcept;", vec![value]),
                    (false, true) => (" {%} -> %;", vec![value, self.name()?.id]),
                    (true, true) => (" {%} noexcept -> %;", vec![value, self.name()?.id]),
                }
            }
            _ => return None,
        };
        Some(self.format(pattern, &parts))
    }
}
