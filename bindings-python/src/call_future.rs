//! What an asyncio task waits on for the end of a call.

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::calling::call;

/// Stands in for a future, by the protocol of `asyncio.isfuture`. A real one would only schedule its task, which takes
/// a third of a call's time, and this resumes it.
///
/// It is native because a task that is interrupted inside one of these methods would never run again.
#[pyclass(module = "watchlock._native")]
pub struct CallFuture {
    #[pyo3(get, name = "_loop")]
    event_loop: Py<PyAny>,
    #[pyo3(get, set, name = "_asyncio_future_blocking")]
    is_blocking: bool,
    #[pyo3(get)]
    notice: Option<Py<PyAny>>,
    /// What resumes the task, and the task's context.
    callback: Option<(Py<PyAny>, Py<PyAny>)>,
}

#[pymethods]
impl CallFuture {
    #[new]
    fn new(event_loop: Py<PyAny>) -> Self {
        Self { event_loop, is_blocking: true, notice: None, callback: None }
    }

    #[pyo3(signature = (callback, *, context))]
    fn add_done_callback(&mut self, callback: Py<PyAny>, context: Py<PyAny>) {
        // The task has just cleared this, and needs it again if it is resumed with no notice.
        (self.callback, self.is_blocking) = (Some((callback, context)), true);
    }

    fn done(&self) -> bool {
        self.callback.is_none()
    }

    fn result(&self) {}

    /// Has the task resumed soon. Told that this was not cancelled, it then cancels itself.
    #[pyo3(signature = (msg = None))]
    fn cancel(slf: &Bound<'_, Self>, msg: Option<Bound<'_, PyAny>>) -> PyResult<bool> {
        let (py, callback) = (slf.py(), slf.borrow_mut().callback.take());
        drop(msg);
        if let Some((callback, context)) = callback {
            let event_loop = slf.borrow().event_loop.bind(py).clone();
            event_loop.call_method(
                "call_soon",
                (callback, slf),
                Some(&[("context", context)].into_py_dict(py)?),
            )?;
        }
        Ok(false)
    }

    /// Resumes the task now, so it is only for a callback of the loop, where no other task is running.
    fn finish(slf: &Bound<'_, Self>, notice: Py<PyAny>) -> PyResult<()> {
        slf.borrow_mut().notice = Some(notice);
        let Some((callback, context)) = slf.borrow_mut().callback.take() else { return Ok(()) };
        call(&context.bind(slf.py()).getattr(intern!(slf.py(), "run"))?, (callback, slf), None).map(drop)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let callback = self.callback.iter().flat_map(|(callback, context)| [callback, context]);
        callback.chain(&self.notice).chain([&self.event_loop]).try_for_each(|each| visit.call(each))
    }

    fn __clear__(&mut self) {
        self.callback = None;
    }
}
