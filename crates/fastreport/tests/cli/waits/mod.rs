//! Waiting time, wall-clock time, latency and the tree of tasks.

mod bpf;
mod made_up;
mod property;
mod real;

use std::collections::BTreeMap;
use std::process::Command;

use fastreport_testkit::elf::FUNCTION;
use fastreport_testkit::recording::Recording;
use fastreport_testkit::records::{Body, Event, field, marker};
use serde_json::Value;

use crate::support::stdout;

const OBJECT: &str = "/bin/app";
const BASE: u64 = 0x40_0000;
const SECOND: u64 = 1_000_000_000;
const MS: u64 = 1_000_000;

/// A pid and a tid.
type Task = (u32, u32);

/// The address of `app_N`.
fn function(number: u64) -> u64 {
    BASE + number * FUNCTION + 8
}

/// A recording of `cpu-clock` and `context-switches`.
fn recording() -> Recording {
    let switches = Event { config: 3, ..Event::new("context-switches", field::USUAL) };
    Recording { events: vec![Event::new("cpu-clock", field::USUAL), switches], ..Recording::default() }
}

trait Switches {
    fn start(&mut self, pid: u32) -> &mut Self;
    /// The time of the next record, in milliseconds from the start.
    fn ms(&mut self, milliseconds: u64) -> &mut Self;
    fn switch_in(&mut self, task: Task) -> &mut Self;
    fn switch_out(&mut self, task: Task, preempted: bool) -> &mut Self;
    /// A sample in `app_N`, which `app_0` has called, at the same time as the record that follows.
    fn sample_in(&mut self, task: Task, event: usize, number: u64, period: u64) -> &mut Self;
    fn sleep_in(&mut self, task: Task, number: u64) -> &mut Self;
    fn lost(&mut self) -> &mut Self;
}

impl Switches for Recording {
    fn start(&mut self, pid: u32) -> &mut Self {
        self.exec(pid, "app").mmap(pid, BASE, 16 * FUNCTION, OBJECT)
    }

    fn ms(&mut self, milliseconds: u64) -> &mut Self {
        self.at(SECOND + milliseconds * MS)
    }

    fn switch_in(&mut self, task: Task) -> &mut Self {
        self.add(task, Body::Other { kind: 14, misc: 0, words: Vec::new() })
    }

    fn switch_out(&mut self, task: Task, preempted: bool) -> &mut Self {
        self.add(task, Body::Other { kind: 14, misc: 1 << 13 | u16::from(preempted) << 14, words: Vec::new() })
    }

    fn sample_in(&mut self, task: Task, event: usize, number: u64, period: u64) -> &mut Self {
        let time = self.time;
        self.sample_with(task, function(number), |sample| {
            sample.event = event;
            sample.period = period;
            sample.callchain = vec![marker::USER, function(number), function(0)];
        });
        self.at(time)
    }

    fn sleep_in(&mut self, task: Task, number: u64) -> &mut Self {
        self.sample_in(task, 1, number, 1).switch_out(task, false)
    }

    fn lost(&mut self) -> &mut Self {
        self.add((0, 0), Body::Other { kind: 2, misc: 0, words: vec![Event::id(0, self.cpu), 5] })
    }
}

/// One thread, which runs in `app_1` for 20 ms, sleeps in `app_2` for 60 and in `app_3` for 20.
pub fn two_sleeps() -> Recording {
    let task = (100, 100);
    let mut recording = recording();
    recording.start(100).ms(1).switch_in(task);
    recording.ms(10).sample_in(task, 0, 1, 10 * MS).ms(11).sleep_in(task, 2).ms(71).switch_in(task);
    recording.ms(80).sample_in(task, 0, 1, 10 * MS).ms(81).sleep_in(task, 3).ms(101).switch_in(task).exit(task);
    recording
}

/// The rows of a report's first table, by their cells joined with spaces.
#[track_caller]
fn rows(command: &mut Command, keys: &str) -> BTreeMap<String, Value> {
    listed_rows(command, keys).into_iter().collect()
}

/// The same in order. Threads that have had one id have a row each, under one name.
#[track_caller]
fn listed_rows(command: &mut Command, keys: &str) -> Vec<(String, Value)> {
    let report: Value = serde_json::from_str(&stdout(command.args(["--format", "json", "-s", keys]))).unwrap();
    let columns = report["columns"].as_array().unwrap();
    let name =
        |row: &Value| Vec::from_iter(columns.iter().map(|key| row[key.as_str().unwrap()].as_str().unwrap())).join(" ");
    report["tables"][0]["rows"].as_array().into_iter().flatten().map(|row| (name(row), row.clone())).collect()
}

/// The periods of those rows, without their callees'.
#[track_caller]
fn periods(command: &mut Command, keys: &str) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for (name, row) in listed_rows(command.arg("--no-children"), keys) {
        *sums.entry(name).or_default() += row["period"].as_u64().unwrap();
    }
    sums
}

fn milliseconds(rows: &[(&str, u64)]) -> BTreeMap<String, u64> {
    rows.iter().map(|&(name, milliseconds)| (name.to_owned(), milliseconds * MS)).collect()
}

/// The function of time that has no stack.
const NOWHERE: &str = "0000000000000000";
