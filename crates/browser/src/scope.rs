//! What all views are of: the chosen samples, and how the table groups them.

use std::sync::{Arc, OnceLock};

use fastreport_analysis::Query;
use fastreport_analysis::selection::Selection;
use fastreport_analysis::table::{Table, TableQuery};
use fastreport_passes::model::EventKey;
use fastreport_passes::recording::Recording;
use fastreport_passes::session::CancelToken;

use crate::jobs::{self, Answer, Jobs, Task};

#[derive(Clone)]
pub struct Scope {
    pub query: Query,
    pub table: TableQuery,
    /// The event that the table is on, once there is a table.
    pub event: Option<EventKey>,
    /// The selections that zooming out leads back to.
    earlier: Vec<Selection>,
    /// A table with a row for each function, once one is needed. Each change makes a new cell, which so identifies
    /// the scope.
    pub functions: Arc<OnceLock<Table>>,
}

impl Scope {
    pub fn new(query: Query, table: TableQuery) -> Self {
        Self { query, table, event: None, earlier: Vec::new(), functions: Arc::default() }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.functions, &other.functions)
    }

    pub fn change_table(&mut self, change: impl FnOnce(&mut TableQuery)) {
        change(&mut self.table);
        self.functions = Arc::default();
    }

    pub fn zoom(&mut self, change: impl FnOnce(&mut Selection)) {
        self.earlier.push(self.query.selection.clone());
        change(&mut self.query.selection);
        self.functions = Arc::default();
    }

    pub fn is_zoomed(&self) -> bool {
        !self.earlier.is_empty()
    }

    pub fn zoom_out(&mut self) {
        if let Some(selection) = self.earlier.pop() {
            self.query.selection = selection;
            self.functions = Arc::default();
        }
    }

    /// Goes back to an earlier scope, on the same event.
    pub fn restore(&mut self, earlier: Self) {
        *self = Self { event: self.event, ..earlier };
    }

    pub fn query(&self, cancel: &CancelToken) -> Query {
        Query { cancel: cancel.clone(), ..self.query.clone() }
    }
}

/// The scope that a view shows, and its query for a newer one.
pub struct Loader<T> {
    pub shown: Option<Scope>,
    asked: Option<Scope>,
    task: Option<Task<T>>,
}

impl<T> Default for Loader<T> {
    fn default() -> Self {
        Self { shown: None, asked: None, task: None }
    }
}

impl<T: Send + 'static> Loader<T> {
    /// Starts `query` if the scope is new, and returns its result once.
    pub fn update(
        &mut self,
        scope: &Scope,
        jobs: &Jobs,
        query: impl FnOnce(&[Recording], &Scope, &CancelToken) -> Answer<T> + Send + 'static,
    ) -> Answer<Option<T>> {
        let is_current = |known: &Option<Scope>| known.as_ref().is_some_and(|known| known.is_same(scope));
        if is_current(&self.shown) {
            self.task = None;
        } else if self.task.is_none() || !is_current(&self.asked) {
            self.asked = Some(scope.clone());
            let scope = scope.clone();
            self.task = Some(jobs.run(move |recordings, cancel| query(recordings, &scope, cancel)));
        }
        let result = jobs::poll(&mut self.task)?;
        if result.is_some() {
            self.shown = self.asked.take();
        }
        Ok(result)
    }

    pub fn is_waiting(&self) -> bool {
        self.task.is_some()
    }

    pub fn cancel(&mut self) {
        self.task = None;
    }
}
