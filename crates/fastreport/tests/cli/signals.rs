//! Signals to a child of a test.

use std::fs;
use std::process::Child;

use crate::support::{isolated, stdout};

/// The child must not have been waited for, so that its id is still its own.
pub fn signal(child: &Child, name: &str) {
    stdout(isolated("sh").args(["-c", &format!("kill -{name} {}", child.id())]));
}

/// Stops a child, and waits until it stands still. False if it ended first.
pub fn stop(child: &Child) -> bool {
    signal(child, "STOP");
    loop {
        let threads = fs::read_dir(format!("/proc/{}/task", child.id())).unwrap();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("stat")).ok());
        let states: Vec<_> = stats.filter_map(|stat| stat.rsplit_once(") ")?.1.chars().next()).collect();
        if states.iter().all(|state| matches!(state, 'T' | 'Z')) {
            return states.contains(&'T');
        }
        std::thread::yield_now();
    }
}
