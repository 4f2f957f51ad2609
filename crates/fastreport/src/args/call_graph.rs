//! The settings of `-g type,threshold[,limit],order,key,value`.

use fastreport_analysis::table::{GraphKey, GraphKind, GraphOptions, Order};
use fastreport_output::report::GraphValue;

use crate::perf_config::{Defaults, percentage};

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

/// perf's `call-graph.*` settings that `flags` leave open, spelled as flags to go before those.
pub fn configured(defaults: &mut Defaults, flags: &[String], percent_limit: PercentLimit) -> Vec<String> {
    let given = || flags.iter().flat_map(|flag| flag.split([',', ' '])).filter(|word| !word.is_empty());
    let is_given = |choices: &str| {
        let mut words = given().filter_map(|word| WORDS.split(' ').find(|known| known.starts_with(word)));
        words.any(|word| choices.split(' ').any(|choice| choice == word))
    };
    if is_given("none") {
        return Vec::new();
    }
    let numbers = given().filter(|word| word.parse::<f64>().is_ok()).count();
    let mut words = Vec::new();

    let is_threshold_open = numbers == 0 && !matches!(percent_limit, PercentLimit::Flag(_));
    let threshold = if is_threshold_open { defaults.get("call-graph.threshold", percentage) } else { None };
    let count = |value: &str| value.parse::<u64>().map_err(|_| format!("`{value}` is not a count"));
    let limit = if numbers < 2 { defaults.get("call-graph.print-limit", count) } else { None };
    if threshold.is_some() || limit.is_some() {
        let usual = match percent_limit {
            PercentLimit::Flag(percent) | PercentLimit::Configured(percent) => percent.clamp(0.0, 100.0),
            PercentLimit::None => GraphOptions::default().threshold,
        };
        words.push(format!("{},{}", threshold.unwrap_or(usual), limit.unwrap_or(0)));
    }
    // The type comes last, since any word after `none` would turn graphs on again.
    for (key, choices) in [
        ("call-graph.order", "caller callee"),
        ("call-graph.sort-key", "function address srcline"),
        ("call-graph.print-type", "graph flat fractal folded none"),
    ] {
        let choose = |value: &str| {
            let choice = choices.split(' ').find(|choice| !value.is_empty() && choice.starts_with(value));
            choice.map(str::to_owned).ok_or_else(|| format!("`{value}` is not one of: {choices}"))
        };
        if !is_given(choices) {
            words.extend(defaults.get(key, choose));
        }
    }
    words
}

/// Where the least share of a row came from. A flag wins over `call-graph.threshold`, and a setting does not.
#[derive(Clone, Copy)]
pub enum PercentLimit {
    None,
    Flag(f64),
    Configured(f64),
}
