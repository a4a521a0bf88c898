//! The rules of the `Idempotency-Key` header. A response to send in place of the handler's is an `Answer`.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict, PyString};
use watchlock_core::idempotency::{self as core, MAX_BODY_BYTES, Options, Request, Response, failure_record};

use crate::calling::call;
use crate::options::{self, flag, integer, optional, text};
use crate::values::exception;

/// Taking the GIL back costs more than hashing a smaller body.
const DETACH_FROM_BYTES: usize = 64 * 1024;

type Headers = Vec<(String, String)>;

#[pyclass(frozen, module = "watchlock._native")]
pub struct Rules(core::Rules);

#[pymethods]
impl Rules {
    #[classattr]
    const MAX_BODY_BYTES: usize = MAX_BODY_BYTES;

    #[new]
    fn new(given: &Bound<'_, PyDict>) -> PyResult<Self> {
        let mut rules = Options::default();
        options::each("IdempotencyOptions", given, |option, value| {
            match option {
                "header" => rules.header = optional(option, value, text)?.map(|name| name.to_string()),
                "methods" => rules.methods = optional(option, value, names)?,
                "required" => rules.required = flag(option, value)?,
                "body_limit" => rules.body_limit = optional(option, value, integer)?,
                "replay_headers" => rules.replay_headers = names(option, value)?,
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        core::Rules::new(rules).map(Self).map_err(exception)
    }

    #[getter]
    fn header(&self) -> &str {
        self.0.header()
    }

    fn check_size(&self, py: Python<'_>, size: usize) -> PyResult<()> {
        if size > self.0.body_limit() { Err(answer(py, self.0.too_large())) } else { Ok(()) }
    }

    fn admit(
        &self,
        py: Python<'_>,
        method: &str,
        header: Option<&str>,
        content_length: Option<&str>,
    ) -> PyResult<Option<String>> {
        let admitted = self.0.admit(method, header.map(str::as_bytes), content_length.map(str::as_bytes));
        admitted.map_err(|response| answer(py, response))
    }

    /// `head` is the method, the target, and the content's type and encoding.
    fn identify(
        &self,
        py: Python<'_>,
        key: &str,
        scope: &str,
        head: (String, PyBackedBytes, String, String),
        body: &[u8],
        custom: Option<&[u8]>,
    ) -> PyResult<(String, [u8; 32], [u8; 32])> {
        let (method, target, content_type, content_encoding) = &head;
        let (content_type, content_encoding) = (content_type.as_bytes(), content_encoding.as_bytes());
        let request =
            Request { method, target, content_type, content_encoding, body, former_body: None, custom };
        let identify = || self.0.identify(key, scope, &request);
        let identity = if body.len() < DETACH_FROM_BYTES { identify() } else { py.detach(identify) };
        let identity = identity.map_err(|response| answer(py, response))?;
        Ok((identity.key, identity.fingerprint, identity.former_fingerprint))
    }

    fn record(
        &self,
        status: u16,
        headers: Headers,
        body: Option<&[u8]>,
        choice: Option<bool>,
        is_returned: bool,
    ) -> Option<String> {
        self.0.record(status, headers, body.map(<[u8]>::to_vec), choice, is_returned)
    }

    #[staticmethod]
    fn failure_record() -> String {
        failure_record()
    }

    #[staticmethod]
    fn failure(py: Python<'_>) -> PyErr {
        answer(py, Response::failure())
    }

    #[staticmethod]
    fn incomplete(py: Python<'_>) -> PyErr {
        answer(py, Response::incomplete())
    }

    #[staticmethod]
    fn length_required(py: Python<'_>) -> PyErr {
        answer(py, Response::length_required())
    }

    #[staticmethod]
    fn replay(py: Python<'_>, record: &str) -> PyErr {
        answer(py, Response::replay(record))
    }

    #[staticmethod]
    fn for_error(py: Python<'_>, code: &str) -> Option<PyErr> {
        Response::for_error(code).map(|response| answer(py, response))
    }
}

fn answer(py: Python<'_>, response: Response) -> PyErr {
    let parts = (response.status, response.headers, PyBytes::new(py, &response.body));
    let made =
        py.import("watchlock._http.answer").and_then(|module| call(&module.getattr("Answer")?, parts, None));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

fn names(option: &str, value: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    let wrong = || options::wrong(option, value, "a collection of names");
    if value.is_instance_of::<PyString>() {
        return Err(wrong());
    }
    value.try_iter().and_then(|names| names.map(|name| name?.extract()).collect()).map_err(|_| wrong())
}
