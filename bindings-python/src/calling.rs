//! Calls Python code from a thread that the interpreter's exit may end.
//!
//! Before 3.14, a daemon thread that asks for the GIL during that exit is ended by `pthread_exit`, which glibc carries
//! out by unwinding. Rust's frames would drop Python objects without the GIL, and then abort the process. So the thread
//! is stopped for good at the first of them, as later Pythons do themselves.

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

type Call = unsafe extern "C" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;
type UnwindingCall =
    unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;

struct StopIfDropped;

impl Drop for StopIfDropped {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

/// `function(*arguments, **keywords)`.
pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Target = PyTuple, Output = Bound<'py, PyTuple>, Error = PyErr>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    call_with_tuple(function, &arguments.into_pyobject(function.py())?, keywords)
}

/// Like [`call`], with arguments that are a tuple already.
#[allow(
    unsafe_code,
    reason = "pyo3 declares that no call unwinds, and has frames of its own inside any guard"
)]
pub fn call_with_tuple<'py>(
    function: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let keywords = keywords.map_or(std::ptr::null_mut(), Bound::as_ptr);
    // SAFETY: the two types differ only in allowing to unwind, and `black_box` hides that from the optimiser. The GIL
    // is held, the objects outlive the call, and it gives a new reference or sets an error.
    unsafe {
        let call = std::hint::black_box(std::mem::transmute::<Call, UnwindingCall>(ffi::PyObject_Call));
        let guard = StopIfDropped;
        let result = call(function.as_ptr(), arguments.as_ptr(), keywords);
        std::mem::forget(guard);
        Bound::from_owned_ptr_or_err(function.py(), result)
    }
}
