//! The extent and the bytes of a function, wherever its object keeps them.

use fastreport_format::CpuMode;
use fastreport_symbols::FunctionCode;
use fastreport_units::{ElfAddr, ObjectAddr, RuntimeAddr, Span};

use super::objects::{LISTED_SHIFT, Names, Object, listed_start};
use crate::model::{Catalog, Frame, FunctionId};

impl Object {
    /// The addresses of the function that holds `address`.
    pub fn function_span(&self, address: ObjectAddr) -> Option<Span<ObjectAddr>> {
        match &self.names {
            Names::None => None,
            Names::Table(source) => {
                let table = source.symbols().ok()?;
                let symbol = table.get(table.find(address)?);
                Some(Span { start: symbol.start, end: symbol.end })
            }
            Names::Listed(list) => {
                let index = address.0 >> LISTED_SHIFT;
                let length = list.get(index as usize)?.code.length();
                Some(Span::with_length(ObjectAddr(index << LISTED_SHIFT), length))
            }
        }
    }

    /// The bytes of a [`Self::function_span`], or why there are none and what would help.
    pub fn function_code(&self, span: Span<ObjectAddr>) -> Result<FunctionCode<'_>, String> {
        let generated = match &self.names {
            Names::Table(source) => return source.function_code(span).map_err(|missing| missing.to_string()),
            Names::Listed(list) => list.get((span.start.0 >> LISTED_SHIFT) as usize),
            Names::None => None,
        };
        let code = generated.and_then(|function| {
            Some(FunctionCode { start: ElfAddr(function.start.0), bytes: function.code.bytes()?, machine: None })
        });
        code.ok_or_else(|| "its code was generated at run time, and no jitdump has the bytes".to_owned())
    }

    /// The code from an address to the end of its segment or, if it was generated at run time, of its function.
    pub(super) fn code_from(&self, address: ObjectAddr) -> Option<&[u8]> {
        match &self.names {
            Names::Table(source) => source.code(address),
            Names::Listed(list) => {
                let function = list.get((address.0 >> LISTED_SHIFT) as usize)?;
                function.code.bytes()?.get(address.offset_from(listed_start(address)) as usize..)
            }
            Names::None => None,
        }
    }

    /// The function or variable at an address that this object's code states, and how far into it that lies.
    pub fn symbol_at(&self, catalog: &Catalog, address: ElfAddr) -> Option<(FunctionId, u64)> {
        let found = self.function(catalog, self.source()?.object_address(address)?).ok()?;
        Some((found.function, found.offset_of(Frame::exact(RuntimeAddr(address.0), CpuMode::Unknown)).into()))
    }
}
