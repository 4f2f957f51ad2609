//! Results as a program holds them: rows by id, the trees of any row, and passes that are cancelled.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastreport_analysis::call_tree::{CallTree, CallTrees};
use fastreport_analysis::table::{Column, Columns, GraphOptions, Key, Order, Table, TableQuery};
use fastreport_analysis::{Query, Report};
use fastreport_passes::model::{Error, FunctionId, Sample};
use fastreport_passes::open;
use fastreport_passes::pass2::{self, Pass, Sink};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::Locator;
use fastreport_passes::session::{Options, Session};
use fastreport_testkit::recording::Shape;
use fastreport_testkit::stress;
use tempfile::TempDir;

const SAMPLES: u64 = 3000;

fn session(folder: &TempDir) -> Session {
    let mut options = Options { chunk_bytes: 2048, ..Options::default() };
    options.symbols.symfs = Some(folder.path().into());
    Session::new(options)
}

fn busy(folder: &TempDir, session: &Session) -> Result<Recording, Error> {
    open::recording(session, &stress::busy(folder.path(), SAMPLES).write(folder.path(), Shape::Directory(2)))
}

fn by_function(recordings: &[Recording], query: &Query) -> Result<Table, Error> {
    let asked = TableQuery { sort: Columns::Only(vec![Column::Key(Key::Symbol)]), ..TableQuery::default() };
    Ok(Report::new(recordings, asked.resolve(recordings, query).unwrap())?.table)
}

/// Each sample's functions, from the leaf.
#[derive(Default)]
struct Stacks(Vec<Vec<FunctionId>>);

impl Sink for Stacks {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        self.0.push(sample.stack.frames().map(|frame| locator.locate(sample, frame).function.unwrap()).collect());
    }
}

type PathCounts = BTreeMap<Vec<u32>, u64>;

fn count_paths(trees: &CallTrees, tree: &CallTree, mut path: Vec<u32>, counts: &mut PathCounts) {
    for &node in &tree.nodes {
        path.push(trees.frame(node).function().unwrap().index());
        counts.insert(path.clone(), tree.weight.samples);
    }
    tree.children.iter().for_each(|child| count_paths(trees, child, path.clone(), counts));
}

#[test]
fn the_tree_of_any_row_holds_each_stack_from_its_first_appearance() {
    let folder = TempDir::new().unwrap();
    let recordings = [busy(&folder, &session(&folder)).unwrap()];
    let table = by_function(&recordings, &Query::default()).unwrap();
    let (stacks, _) = pass2::run(&recordings[0], &Query::default().pass(true), Stacks::default).unwrap();
    let rows = Vec::from_iter(table.level(0, 0).step_by(150));
    assert!(rows.len() > 5);
    for order in [Order::CallersFirst, Order::CalleesFirst] {
        let options = GraphOptions { threshold: 0.0, order: Some(order), ..GraphOptions::default() };
        let trees = CallTrees::of_rows(&recordings, &table, &rows, options).unwrap();
        for row in rows.iter().map(|&id| table.row(id)) {
            let function = row.symbol().function().unwrap().index();
            let mut expected = PathCounts::new();
            for stack in stacks.iter().flat_map(|stacks| &stacks.0) {
                let mut stack = Vec::from_iter(stack.iter().map(|function| function.index()));
                if order == Order::CallersFirst {
                    stack.reverse();
                }
                let Some(first) = stack.iter().position(|&own| own == function) else { continue };
                (first..stack.len()).for_each(|last| *expected.entry(stack[first..=last].to_vec()).or_default() += 1);
            }
            let mut counts = PathCounts::new();
            count_paths(&trees, &trees.tree(row, table.sections[0].totals[0]).unwrap(), Vec::new(), &mut counts);
            assert_eq!(counts[&vec![function]], row.sums.children.samples);
            assert_eq!(counts, expected);
        }
    }
}

/// Cancels its pass at the first sample.
struct Canceller<'a> {
    pass: &'a Pass,
    seen: &'a AtomicU64,
}

impl Sink for Canceller<'_> {
    fn sample(&mut self, _: &Sample<'_>, _: &mut Locator<'_>) {
        self.pass.cancel.cancel();
        self.seen.fetch_add(1, Relaxed);
    }
}

#[test]
fn either_pass_can_be_cancelled() {
    let folder = TempDir::new().unwrap();
    let cancelled = session(&folder);
    cancelled.cancel.cancel();
    assert!(matches!(busy(&folder, &cancelled), Err(Error::Cancelled)));

    let folder = TempDir::new().unwrap();
    let recordings = [busy(&folder, &session(&folder)).unwrap()];
    let query = Query::default();
    let pass = query.pass(false);
    let seen = AtomicU64::new(0);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let result = pool.install(|| pass2::run(&recordings[0], &pass, || Canceller { pass: &pass, seen: &seen }));
    assert!(matches!(result, Err(Error::Cancelled)));
    assert!(seen.into_inner() < SAMPLES / 10, "each worker only finishes its chunk");
    assert!(matches!(by_function(&recordings, &query), Err(Error::Cancelled)));
    assert!(by_function(&recordings, &Query::default()).is_ok());
}
