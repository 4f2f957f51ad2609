//! One function, whole: its instructions, their costs and their source.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastreport_disassemble::Syntax;
use fastreport_passes::model::{Catalog, InlineFrame, Module, TextId};
use fastreport_passes::recording::Recording;
use fastreport_units::ElfAddr;
use foldhash::HashMap;

use super::code::{self, Instruction};
use super::functions::AnnotatedFunction;
use super::sources::{SourceFile, SourceFiles};
use crate::histogram::AddressCost;

pub struct Listing {
    pub catalog: Arc<Catalog>,
    pub function: AnnotatedFunction,
    pub module: Module,
    /// As the file's symbols have it. Code that is in no file has its run-time address.
    pub start: ElfAddr,
    pub bytes: Vec<u8>,
    pub instructions: Vec<Instruction>,
    /// By event of the function, and then by instruction.
    pub costs: Vec<Vec<AddressCost>>,
    /// What is wrong with the source, and what would help.
    pub notes: Vec<String>,
    sources: HashMap<TextId, Arc<SourceFile>>,
}

impl Listing {
    /// Without `sources`, lines have numbers but no text. Fails with the function's
    /// [obstacle](AnnotatedFunction::obstacle).
    pub fn new(
        recording: &Recording,
        function: AnnotatedFunction,
        syntax: Syntax,
        sources: Option<&SourceFiles>,
    ) -> Result<Self, String> {
        let code = code::locate(recording, function.object, function.span)?;
        let offsets = function.events.iter().flat_map(|event| &event.offsets);
        let sampled: BTreeSet<_> =
            offsets.filter(|(_, cost)| cost.own.samples > 0).map(|(&offset, _)| offset as usize).collect();
        let instructions = code.disassemble(recording, function.function, &sampled, syntax);
        let mut costs = vec![vec![AddressCost::default(); instructions.len()]; function.events.len()];
        for (event, costs) in function.events.iter().zip(&mut costs) {
            for (&offset, &cost) in &event.offsets {
                if let Some(index) = code::index_at(&instructions, offset) {
                    costs[index] += cost;
                }
            }
        }
        let catalog = recording.machine.catalog.clone();
        let mut listing = Self {
            module: *catalog.module(recording.machine.object(function.object).module),
            catalog,
            function,
            start: code.start,
            bytes: code.bytes.to_vec(),
            instructions,
            costs,
            notes: Vec::new(),
            sources: HashMap::default(),
        };
        if let Some(sources) = sources {
            listing.find_sources(recording, sources);
        }
        Ok(listing)
    }

    fn find_sources(&mut self, recording: &Recording, files: &SourceFiles) {
        let object = recording.machine.object(self.function.object);
        for instruction in &self.instructions {
            let frames = instruction.lines.map_or(&[][..], |lines| self.catalog.inline_stack(lines));
            for frame in frames.iter().rev().filter(|frame| frame.file != TextId::EMPTY) {
                self.sources.entry(frame.file).or_insert_with(|| {
                    let address = self.function.span.start.wrapping_add(instruction.bytes.start as u64);
                    let file = files.get(&self.catalog, object, address, frame.file);
                    self.notes.extend(file.note.clone());
                    file
                });
            }
        }
        if self.sources.is_empty() {
            let name = self.catalog.text(self.module.name).safe_string();
            self.notes.push(match object.source() {
                Some(_) => format!(
                    "{name} has no source lines for this function; build it with -g, or install its debug symbols"
                ),
                None => "the jitdump has no source lines for this function".to_owned(),
            });
        }
    }

    pub fn address(&self, instruction: &Instruction) -> ElfAddr {
        self.start.wrapping_add(instruction.bytes.start as u64)
    }

    /// An instruction's line, and then those of the calls that it is inlined through.
    pub fn frames(&self, instruction: &Instruction) -> &[InlineFrame] {
        instruction.lines.map_or(&[], |lines| self.catalog.inline_stack(lines))
    }

    /// The file that the function itself is written in.
    pub fn own_file(&self) -> Option<TextId> {
        let outermost = self.instructions.iter().filter_map(|instruction| self.frames(instruction).last());
        outermost.map(|frame| frame.file).find(|&file| file != TextId::EMPTY)
    }

    pub(super) fn source(&self, file: TextId) -> Option<&SourceFile> {
        self.sources.get(&file).map(Arc::as_ref)
    }

    /// The text of a line, safe to print, if its file was found.
    pub fn source_text(&self, file: TextId, line: u32) -> Option<String> {
        self.source(file)?.line(line)
    }

    /// Whether any event has a sample at an instruction, or below it.
    pub fn has_cost(&self, instruction: usize) -> bool {
        self.costs.iter().any(|costs| costs[instruction] != AddressCost::default())
    }
}
