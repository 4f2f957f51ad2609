//! The settings of `-g type,threshold[,limit],order,key,value`.

use fastreport_analysis::table::{GraphKey, GraphKind, GraphOptions, Order};
use fastreport_output::report::GraphValue;

const WORDS: &str = "graph flat fractal folded none caller callee function address srcline percent period count";

#[derive(Clone, Copy, Debug)]
pub struct CallGraph {
    is_shown: bool,
    options: GraphOptions,
    pub limit: Option<usize>,
    pub value: GraphValue,
}

impl CallGraph {
    /// Applies each `-g` in turn. Its words may come in any order, and be abbreviated.
    pub fn parse(flags: &[String], percent_limit: Option<f64>, inverted: bool) -> Result<Self, String> {
        let defaults = GraphOptions::default();
        let options = GraphOptions { threshold: percent_limit.unwrap_or(defaults.threshold), ..defaults };
        let mut settings = Self { is_shown: true, options, limit: None, value: GraphValue::Percent };
        flags.iter().flat_map(|flag| flag.split(' ')).try_for_each(|flag| settings.apply(flag))?;
        if inverted {
            settings.options.order = Some(Order::CallersFirst);
        }
        Ok(settings)
    }

    /// `None` for `-g none`.
    pub fn options(&self) -> Option<GraphOptions> {
        self.is_shown.then_some(self.options)
    }

    fn apply(&mut self, flag: &str) -> Result<(), String> {
        self.is_shown = true;
        let mut numbers = 0;
        for word in flag.split(',').filter(|word| !word.is_empty()) {
            match (WORDS.split(' ').find(|known| known.starts_with(word)), word.parse::<f64>(), numbers) {
                (Some("none"), ..) => {
                    self.is_shown = false;
                    break;
                }
                (Some("graph"), ..) => self.options.kind = GraphKind::Graph,
                (Some("flat"), ..) => self.options.kind = GraphKind::Flat,
                (Some("fractal"), ..) => self.options.kind = GraphKind::Fractal,
                (Some("folded"), ..) => self.options.kind = GraphKind::Folded,
                (Some("caller"), ..) => self.options.order = Some(Order::CallersFirst),
                (Some("callee"), ..) => self.options.order = Some(Order::CalleesFirst),
                (Some("function"), ..) => self.options.key = GraphKey::Function,
                (Some("address"), ..) => self.options.key = GraphKey::Address,
                (Some("srcline"), ..) => self.options.key = GraphKey::SourceLine,
                (Some("percent"), ..) => self.value = GraphValue::Percent,
                (Some("period"), ..) => self.value = GraphValue::Period,
                (Some("count"), ..) => self.value = GraphValue::Count,
                (_, Ok(threshold @ 0.0..=100.0), 0) => {
                    self.options.threshold = threshold;
                    numbers = 1;
                }
                (_, Ok(limit @ 0.0..), 1) => {
                    self.limit = (limit >= 1.0).then_some(limit as usize);
                    numbers = 2;
                }
                _ => return Err(format!("--call-graph: `{word}` is not a threshold, a limit or one of: {WORDS}")),
            }
        }
        Ok(())
    }
}
