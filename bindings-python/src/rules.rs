//! The core's rules for spans and elections, which need no client.

use pyo3::prelude::*;
use watchlock_runtime::core::{self, Aim, Term};

use crate::values;

/// The outcome of a span and whether that is an error, unless the span goes on.
#[pyfunction]
pub fn span_end(aim: &str, kind: &str, code: Option<&str>) -> PyResult<Option<(String, bool)>> {
    let aim: Aim = aim.parse().map_err(values::exception)?;
    Ok(aim.span_end(kind, code).map(|end| (end.outcome, end.is_error)))
}

/// What an election's `run` does next.
#[pyfunction]
pub fn after_term(has_led: bool, has_returned: bool, is_lost: bool, error: Option<&str>) -> &'static str {
    Term { has_led, has_returned, is_lost, error }.next().as_str()
}

/// What a watcher of an election was last told.
#[pyclass(frozen, module = "watchlock._native")]
#[derive(Default)]
pub struct Seen(pub core::Seen);

#[pymethods]
impl Seen {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn then(&self, token: Option<u64>) -> Self {
        Self(self.0.then(token))
    }
}
