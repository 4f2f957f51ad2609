//! A listing in the order of its source.

use fastreport_passes::model::{InlineFrame, TextId};
use fastreport_profile::Weight;
use foldhash::HashMap;

use super::listing::Listing;

pub struct SourceLine {
    /// Line 0 stands for the instructions that have none.
    pub frame: InlineFrame,
    /// How many inlined calls lie between the function and this line.
    pub depth: usize,
    /// By event of the function.
    pub costs: Vec<LineCost>,
    /// The index of its costliest instruction, unless it has none.
    pub hottest: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LineCost {
    /// The samples in its instructions, with those of what is inlined there.
    pub own: Weight,
    /// With the functions that it calls. A sample counts once, however often the line is on its stack.
    pub total: Weight,
}

const NOWHERE: InlineFrame = InlineFrame { inlined: None, file: TextId::EMPTY, line: 0 };

impl SourceLine {
    pub fn has_cost(&self) -> bool {
        self.costs.iter().any(|cost| cost.total.samples > 0)
    }
}

impl Listing {
    /// The function's lines from its first to its last, each followed by the inlined lines that had a cost there.
    pub fn source_lines(&self) -> Vec<SourceLine> {
        let mut lines: Vec<_> = self.lines_with_code().into_iter().collect();
        lines.retain(|(_, line)| line.depth == 0 || line.has_cost());
        let own_file = self.own_file();
        lines.sort_by_cached_key(|(frames, _)| {
            let rank = |frame: &InlineFrame| {
                let function = frame.inlined.map(|function| self.catalog.function_name(function).bytes());
                (
                    function,
                    frame.line == 0,
                    Some(frame.file) != own_file,
                    self.catalog.text(frame.file).bytes(),
                    frame.line,
                )
            };
            frames.iter().rev().map(rank).collect::<Vec<_>>()
        });
        let mut all = Vec::new();
        let mut previous = NOWHERE;
        for (_, line) in lines {
            if line.depth == 0 {
                if previous.file == line.frame.file
                    && let Some(source) = self.source(previous.file)
                {
                    let between = previous.line.saturating_add(1)..line.frame.line.min(source.line_count());
                    all.extend(between.map(|line| self.without_cost(InlineFrame { line, ..previous }, 0)));
                }
                previous = line.frame;
            }
            all.push(line);
        }
        all
    }

    fn without_cost(&self, frame: InlineFrame, depth: usize) -> SourceLine {
        SourceLine { frame, depth, costs: vec![LineCost::default(); self.costs.len()], hottest: None }
    }

    /// By their inline stacks.
    fn lines_with_code(&self) -> HashMap<&[InlineFrame], SourceLine> {
        let heat = |index: usize| {
            self.costs.iter().map(move |costs| costs[index].own.period.saturating_add(costs[index].below.period))
        };
        let mut lines = HashMap::default();
        for (index, instruction) in self.instructions.iter().enumerate() {
            let known = self.frames(instruction);
            if known.is_empty() && !self.has_cost(index) {
                continue;
            }
            let frames = if known.is_empty() { &[NOWHERE] } else { known };
            for level in 0..frames.len() {
                let depth = frames.len() - 1 - level;
                let line = lines.entry(&frames[level..]).or_insert_with(|| self.without_cost(frames[level], depth));
                for (sum, costs) in line.costs.iter_mut().zip(&self.costs) {
                    sum.own += costs[index].own;
                    sum.total += costs[index].own;
                    sum.total += costs[index].below;
                }
                if line.hottest.is_none_or(|hottest| heat(index).gt(heat(hottest))) {
                    line.hottest = Some(index);
                }
            }
        }
        // The sums count a recursive sample once for each of a line's calls. The pass has counted it once.
        for (index, event) in self.function.events.iter().enumerate() {
            for (&stack, &total) in &event.lines {
                if let Some(line) = lines.get_mut(self.catalog.inline_stack(stack)) {
                    line.costs[index].total = total;
                }
            }
        }
        lines
    }
}
