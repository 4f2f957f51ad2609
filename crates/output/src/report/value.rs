//! The text of a key's value.

use fastreport_analysis::table::{Prediction, Symbol, SymbolKey, Value};
use fastreport_format::CpuMode;
use fastreport_passes::model::Catalog;

use crate::memory::{data_source, page_size};
use crate::text::{Append, function_name, function_name_length};

pub(super) const ADDRESS_DIGITS: usize = 16;

/// Appends a value as a table shows it. `nanoseconds` gives times nine decimals.
#[inline]
pub fn write_value(out: &mut Vec<u8>, value: Value, catalog: &Catalog, nanoseconds: bool) {
    match value {
        Value::Text(text) => _ = out.bytes(catalog.text(text).safe()),
        Value::Task { tid, name } => _ = out.id(tid.signed(), 7).bytes(":").bytes(catalog.text(name).safe()),
        Value::Symbol(key) => write_symbol(out.bytes(mode_mark(key)), key, false, catalog),
        Value::SymbolOffset(key) => write_symbol(out.bytes(mode_mark(key)), key, true, catalog),
        Value::Cpu(cpu) => three_digits(out, cpu.known()),
        Value::Socket(socket) => three_digits(out, socket),
        Value::Time(time) => _ = out.seconds(time.0, 0, nanoseconds),
        Value::CgroupNamespace(namespace) => {
            _ = out.decimal(namespace.device).bytes("/0x").hex(namespace.inode, 0, b' ')
        }
        Value::Prediction(Prediction::Unknown) => _ = out.bytes("N/A"),
        Value::Prediction(Prediction::Predicted) => _ = out.bytes("N"),
        Value::Prediction(Prediction::Mispredicted) => _ = out.bytes("Y"),
        Value::Aborted(aborted) => _ = out.bytes(if aborted { "A" } else { "." }),
        Value::InTransaction(is_in) => _ = out.bytes(if is_in { "T" } else { "." }),
        Value::Cycles(0) => _ = out.bytes("-"),
        Value::DataSource(aspect, source) => data_source(out, aspect, source),
        Value::PageSize(size) => page_size(out, size),
        Value::SymbolSize(0) => _ = out.bytes("unknown"),
        Value::SymbolSize(size) => _ = out.digits(size, "Symbol size".len(), b' '),
        Value::Cycles(number) | Value::Number(number) => _ = out.decimal(number),
    }
}

/// The length of what [`write_value`] writes, found without writing it where that is easy.
#[inline]
pub(super) fn width(scratch: &mut Vec<u8>, value: Value, catalog: &Catalog, nanoseconds: bool) -> usize {
    match value {
        Value::Text(text) => catalog.text(text).safe().len(),
        Value::Symbol(key) | Value::SymbolOffset(key) if matches!(key.symbol(), Symbol::Unnamed(1..)) => {
            "[.] 0x".len() + ADDRESS_DIGITS
        }
        Value::Symbol(key) if let Some(function) = key.function() => {
            mode_mark(key).len() + function_name_length(catalog, function)
        }
        _ => {
            scratch.clear();
            write_value(scratch, value, catalog, nanoseconds);
            scratch.len()
        }
    }
}

pub(super) fn write_symbol(out: &mut Vec<u8>, key: SymbolKey, with_offset: bool, catalog: &Catalog) {
    match key.symbol() {
        Symbol::Function { id, offset } => {
            function_name(out, catalog, id);
            if with_offset {
                out.bytes("+0x").hex(offset.into(), 0, b' ');
            }
        }
        Symbol::Unnamed(address) => {
            _ = out.bytes(if address == 0 { "" } else { "0x" }).hex(address, ADDRESS_DIGITS, b'0')
        }
    }
}

fn mode_mark(key: SymbolKey) -> &'static str {
    match key.mode() {
        CpuMode::Kernel => "[k] ",
        CpuMode::User => "[.] ",
        CpuMode::GuestKernel => "[g] ",
        CpuMode::GuestUser => "[u] ",
        CpuMode::Hypervisor | CpuMode::Unknown => "[H] ",
    }
}

fn three_digits(out: &mut Vec<u8>, number: Option<u32>) {
    match number {
        Some(number) => out.digits(number.into(), 3, b'0'),
        None => out.bytes("-001"),
    };
}
