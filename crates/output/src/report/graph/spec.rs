//! The settings of `-g type,threshold[,limit],order,key,value`.

use crate::report::Request;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphKind {
    /// A tree, with shares of the total.
    Graph,
    /// A tree, with shares of the parent.
    Fractal,
    Flat,
    Folded,
}

/// What makes two frames the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphKey {
    Function,
    Address,
    SourceLine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphValue {
    Percent,
    Period,
    Count,
}

#[derive(Clone, Debug)]
pub struct GraphSpec {
    pub kind: GraphKind,
    /// The least percentage that is shown.
    pub threshold: f64,
    /// The most entries shown side by side.
    pub limit: usize,
    pub callers_first: bool,
    pub key: GraphKey,
    pub value: GraphValue,
}

impl GraphSpec {
    /// `None` for `-g none`. Words may come in any order, and be abbreviated.
    pub(crate) fn parse(request: &Request, children: bool) -> Result<Option<Self>, String> {
        let mut spec = Self {
            kind: GraphKind::Graph,
            threshold: request.percent_limit.unwrap_or(0.5),
            limit: usize::MAX,
            callers_first: children || request.inverted,
            key: GraphKey::Function,
            value: GraphValue::Percent,
        };
        let mut shown = true;
        for settings in request.call_graph.as_deref().unwrap_or_default().split(' ') {
            shown = spec.apply(settings, request.inverted)?;
        }
        Ok(shown.then_some(spec))
    }

    /// Applies one `-g`, and says whether it leaves graphs on.
    fn apply(&mut self, settings: &str, inverted: bool) -> Result<bool, String> {
        const WORDS: &str =
            "graph flat fractal folded none caller callee function address srcline percent period count";
        let (spec, mut numbers) = (self, 0);
        for word in settings.split(',').filter(|word| !word.is_empty()) {
            match (WORDS.split(' ').find(|known| known.starts_with(word)), word.parse::<f64>(), numbers) {
                (Some("none"), ..) => return Ok(false),
                (Some("graph"), ..) => spec.kind = GraphKind::Graph,
                (Some("flat"), ..) => spec.kind = GraphKind::Flat,
                (Some("fractal"), ..) => spec.kind = GraphKind::Fractal,
                (Some("folded"), ..) => spec.kind = GraphKind::Folded,
                (Some(order @ ("caller" | "callee")), ..) => spec.callers_first = order == "caller" || inverted,
                (Some("function"), ..) => spec.key = GraphKey::Function,
                (Some("address"), ..) => spec.key = GraphKey::Address,
                (Some("srcline"), ..) => spec.key = GraphKey::SourceLine,
                (Some("percent"), ..) => spec.value = GraphValue::Percent,
                (Some("period"), ..) => spec.value = GraphValue::Period,
                (Some("count"), ..) => spec.value = GraphValue::Count,
                (_, Ok(threshold @ 0.0..=100.0), 0) => (spec.threshold, numbers) = (threshold, 1),
                (_, Ok(limit @ 0.0..), 1) => {
                    (spec.limit, numbers) = (if limit < 1.0 { usize::MAX } else { limit as usize }, 2)
                }
                _ => return Err(format!("--call-graph: `{word}` is not a threshold, a limit or one of: {WORDS}")),
            }
        }
        Ok(true)
    }

    /// Whether a frame that is rare in the whole recording can never be shown.
    pub(super) fn prunes_by_total(&self) -> bool {
        self.kind != GraphKind::Fractal && self.threshold > 0.0
    }

    /// The least period that is shown anywhere in a table with this total.
    pub(super) fn least(&self, total: u64) -> u64 {
        if self.prunes_by_total() { (total as f64 * (self.threshold / 100.0)) as u64 } else { 0 }
    }
}
