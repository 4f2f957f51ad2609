//! Warnings. Commands give them before their output, so that a reader who leaves early has had them all the same.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use fastreport_output::trust;
use fastreport_profile::Trust;

use crate::failure::{line, say};

struct Given {
    messages: BTreeSet<String>,
    /// The lines as standard error got them.
    text: Vec<u8>,
}

fn given() -> MutexGuard<'static, Given> {
    static GIVEN: Mutex<Given> = Mutex::new(Given { messages: BTreeSet::new(), text: Vec::new() });
    GIVEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes a warning to standard error, unless this run has given it already.
pub fn warn(message: &str) {
    let message = format!("warning: {message}");
    let mut given = given();
    if !given.messages.contains(&message) {
        say(&message);
        given.text.extend(line(&message));
        given.messages.insert(message);
    }
}

/// Warns of damage and, unless `quiet`, of whatever else is notably off.
pub fn warn_of(trust: &Trust, quiet: bool) {
    trust::damage(trust).iter().for_each(|message| warn(message));
    if !quiet {
        trust::warnings(trust).iter().for_each(|message| warn(message));
    }
}

/// The lines of all warnings so far.
pub fn so_far() -> Vec<u8> {
    given().text.clone()
}
