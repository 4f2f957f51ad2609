//! Comparisons of simulated runs, whose true changes are known.

use fastreport_profile::{
    Builder, Comparison, Context, DiffOptions, Frame, FrameName, Mode, Object, Profile, Verdict, Weight,
};

const OPTIONS: DiffOptions = DiffOptions { by_stack: false, assumed_spread: 0.1 };

/// One run of a program with these samples in each place.
fn run(program: &str, build_id: &str, costs: impl IntoIterator<Item = (FrameName, f64)>) -> Profile {
    let mut builder = Builder::default();
    let object = builder.object(Object { name: program.into(), path: program.into(), build_id: Some(build_id.into()) });
    let context = builder.context(Context { event: "cycles".into(), comm: program.into(), ..Context::default() });
    for (place, samples) in costs {
        let frames = [FrameName::Function("main".into()), place].map(|place| {
            builder.frame(Frame {
                object,
                place,
                mode: Mode::User,
                inlined: false,
                source: None,
                site: Default::default(),
            })
        });
        builder.add(
            context,
            &Vec::from_iter(frames),
            None,
            Weight { samples: samples as u64, period: samples as u64 * 1000 },
        );
    }
    builder.finish()
}

fn named(costs: &[f64]) -> Vec<(FrameName, f64)> {
    costs.iter().enumerate().map(|(index, &cost)| (FrameName::Function(format!("f{index}")), cost)).collect()
}

fn blamed(before: &[Profile], after: &[Profile], options: DiffOptions) -> Vec<(String, Verdict)> {
    let comparison = Comparison::new("cycles", before, after, options).unwrap();
    let rows = comparison.rows.iter().map(|row| (comparison.stack(row).join(";"), row.change.verdict()));
    rows.filter(|(_, verdict)| *verdict != Verdict::Noise).collect()
}

struct Random(u64);

impl Random {
    fn normal(&mut self) -> f64 {
        let mut uniform = || {
            self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (self.0 >> 11) as f64 / (1u64 << 53) as f64
        };
        (0..12).map(|_| uniform()).sum::<f64>() - 6.0
    }

    /// Runs on a machine whose speed varies by 12%, of functions that each vary by 4% more.
    fn runs(&mut self, count: usize, factor: f64) -> Vec<Profile> {
        let mut one = || {
            let speed = 1.0 + 0.12 * self.normal();
            let costs = [600.0 * factor, 1500.0, 600.0, 300.0, 80.0, 20.0, 5.0]
                .map(|cost: f64| cost * speed * (1.0 + 0.04 * self.normal()) + cost.sqrt() * self.normal());
            run("app", "aa", named(&costs))
        };
        (0..count).map(|_| one()).collect()
    }
}

#[test]
fn only_true_changes_are_blamed_on_a_noisy_machine() {
    let mut random = Random(7);
    for (runs, factor) in [(1, 5.0), (5, 1.5), (1, 1.0), (2, 1.0), (5, 1.0)] {
        let truth = Vec::from_iter((factor > 1.0).then(|| ("f0".to_owned(), Verdict::More)));
        let mut trial = || blamed(&random.runs(runs, 1.0), &random.runs(runs, factor), OPTIONS) == truth;
        let right = (0..200).filter(|_| trial()).count();
        assert!(right >= 190, "{right} of 200 trials of {runs} runs at {factor} times the work");
    }
}

#[test]
fn a_uniform_slowdown_is_not_put_down_to_the_machine() {
    let (before, after) = (run("app", "aa", named(&[900.0, 800.0])), run("app", "aa", named(&[2700.0, 2400.0])));
    let comparison = Comparison::new("cycles", &[before], &[after], OPTIONS).unwrap();
    assert!(comparison.exceeds(&comparison.total, 1.9) && !comparison.exceeds(&comparison.total, 2.1));
    assert!(comparison.rows.iter().all(|row| row.change.verdict() == Verdict::More));
}

#[test]
fn rebuilt_and_renamed_programs_are_matched() {
    let costs =
        |name: &str, offset, cost| [(FrameName::Function(name.into()), cost), (FrameName::Offset(offset), 900.0)];
    let before = [run("app-1", "aa", costs("parse", 0x10, 1000.0))];
    assert_eq!(blamed(&before, &[run("app-2", "bb", costs("parse.isra.0", 0x90, 1000.0))], OPTIONS), []);
    let after = [run("app-2", "bb", costs("parse.isra.0", 0x90, 100.0))];
    let by_stack = DiffOptions { by_stack: true, ..OPTIONS };
    assert_eq!(blamed(&before, &after, by_stack), [("main;parse".to_owned(), Verdict::Less)]);
    // In one build, different offsets are different code.
    assert_eq!(blamed(&before, &[run("app-1", "aa", costs("parse", 0x90, 1000.0))], OPTIONS).len(), 2);
}

#[test]
fn an_event_of_one_side_is_not_compared() {
    assert!(Comparison::new("cycles", &[run("app", "aa", named(&[9.0]))], &[run("app", "aa", [])], OPTIONS).is_none());
}
