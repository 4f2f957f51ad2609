//! The `format` file of one tracepoint.

use std::sync::Arc;

use crate::data::Kernel;
use crate::program::{MAX_OUTPUT, Program};
use crate::text::joined;
use crate::{Field, KernelSymbol};

const MAX_FIELDS: usize = 1024;

/// A tracepoint's name, fields and compiled `print fmt`.
#[derive(Debug)]
pub struct EventFormat {
    system: Arc<str>,
    name: Box<str>,
    fields: Vec<Field>,
    /// How many of the fields are the `common_` ones that every event starts with.
    common: usize,
    program: Option<Program>,
}

impl EventFormat {
    /// Returns the event's id too.
    pub(crate) fn parse(system: Arc<str>, text: &str, kernel: &Arc<Kernel>) -> Option<(u64, Self)> {
        let (head, print_fmt) = text.split_once("\nprint fmt:").unwrap_or((text, ""));
        let values = |key| head.lines().filter_map(move |line| Some(line.trim_start().strip_prefix(key)?.trim()));
        let name = values("name:").next()?.into();
        let id = values("ID:").next()?.parse().ok()?;
        let lines = values("field:").chain(values("field special:"));
        let mut fields: Vec<_> = lines.filter_map(|line| Field::parse(line, kernel)).take(MAX_FIELDS).collect();
        let common = fields.iter().take_while(|field| field.name().starts_with("common_")).count();
        let program = Program::compile(print_fmt, &fields, kernel);
        if let Some(program) = &program {
            fields.iter_mut().for_each(|field| field.follow(program));
        }
        Some((id, Self { system, name, fields, common, program }))
    }

    pub fn system(&self) -> &str {
        &self.system
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The event's own fields, without the `common_` ones.
    pub fn fields(&self) -> &[Field] {
        &self.fields[self.common..]
    }

    /// Finds any field, `common_` ones included.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name() == name)
    }

    /// Appends the event's text, or `name=value` for each field if the `print fmt` needs the kernel to evaluate it.
    ///
    /// `raw` is the sample's RAW data after its size.
    pub fn print(&self, raw: &[u8], kernel_symbol: &mut KernelSymbol<'_>, out: &mut Vec<u8>) {
        match &self.program {
            Some(program) => program.print(raw, kernel_symbol, out),
            None => self.print_pairs(raw, kernel_symbol, out),
        }
    }

    /// Appends ` name=value` for each field, as `perf report --raw-trace` does.
    pub fn print_fields(&self, raw: &[u8], out: &mut Vec<u8>) {
        self.print_fields_with_symbols(raw, &mut |_, _| None, out);
    }

    /// As [`print_fields`](Self::print_fields), but names the addresses in fields shown with `%ps` or `%pS`.
    pub fn print_fields_with_symbols(&self, raw: &[u8], kernel_symbol: &mut KernelSymbol<'_>, out: &mut Vec<u8>) {
        out.extend(self.fields().first().map(|_| b' '));
        self.print_pairs(raw, kernel_symbol, out);
    }

    fn print_pairs(&self, raw: &[u8], kernel_symbol: &mut KernelSymbol<'_>, out: &mut Vec<u8>) {
        let limit = out.len() + MAX_OUTPUT;
        joined(self.fields(), b" ", out, |field, out| {
            if out.len() < limit {
                out.extend_from_slice(field.name().as_bytes());
                out.push(b'=');
                field.print_raw(raw, kernel_symbol, out);
            }
        });
        out.truncate(limit);
    }
}
