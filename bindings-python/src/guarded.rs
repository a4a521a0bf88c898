//! Methods that end a hold even if a signal handler raises as they begin.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple, PyType};

use crate::calling::call_with_tuple;
use crate::hold_state::HoldState;

/// A method that releases `self._state` if it raises.
///
/// Python runs signal handlers on entry to a function, before any `try` of its own. It runs none on the way here.
#[pyclass(frozen, dict, module = "watchlock._native")]
pub struct Guarded(Py<PyAny>);

/// `types.MethodType`. Importing can run Python code, so it is done before any method is called.
fn method_type(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static METHOD: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    METHOD.import(py, "types", "MethodType")
}

#[pymethods]
impl Guarded {
    #[new]
    fn new(py: Python<'_>, function: Py<PyAny>) -> PyResult<Self> {
        method_type(py).map(|_| Self(function))
    }

    fn __get__<'py>(
        slf: Bound<'py, Self>,
        instance: Option<Bound<'py, PyAny>>,
        _class: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        match instance {
            Some(instance) => method_type(slf.py())?.call1((slf, instance)),
            None => Ok(slf.into_any()),
        }
    }

    #[pyo3(signature = (*arguments, **keywords))]
    fn __call__<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        call_with_tuple(self.0.bind(arguments.py()), arguments, keywords).inspect_err(|_| {
            let state = arguments.get_item(0).and_then(|instance| instance.getattr("_state"));
            if let Some(state) = state.ok().and_then(|state| state.cast_into::<HoldState>().ok()) {
                state.get().release_in_background();
            }
        })
    }
}
