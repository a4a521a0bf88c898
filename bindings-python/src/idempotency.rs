//! The rules of the `Idempotency-Key` header. A response to send in place of the handler's is an `Answer`.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict, PyString};
use watchlock_core::idempotency::{self as core, Options, Request, Response};
use watchlock_core::{Ending, OnceOptions};

use crate::calling::call;
use crate::options::{self, flag, integer, optional, text};
use crate::values::exception;

/// Taking the GIL back costs more than hashing a smaller body.
const DETACH_FROM_BYTES: usize = 64 * 1024;

type Headers = Vec<(String, String)>;
/// The name of the `Command` that ends a hold, the result to store, and why the outcome is unknown.
type Finish = (&'static str, String, String);

#[pyclass(frozen, module = "watchlock._native")]
pub struct Rules(core::Rules);

#[pymethods]
impl Rules {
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
        self.0.admit(method, header, content_length).map_err(|response| answer(py, response))
    }

    /// `head` is the method, the origin, the target, and the content's type and encoding.
    #[allow(clippy::too_many_arguments, reason = "they are the fields of a request")]
    fn identify(
        this: Bound<'_, Self>,
        key: &str,
        scope: &str,
        head: (String, String, PyBackedBytes, String, String),
        body: &[u8],
        custom: Option<&[u8]>,
        label: Option<&str>,
        recovers: bool,
    ) -> PyResult<Claim> {
        let (method, origin, target, content_type, content_encoding) = &head;
        let (content_type, content_encoding) = (content_type.as_bytes(), content_encoding.as_bytes());
        let request =
            Request { method, origin, target, content_type, content_encoding, body, custom, label, recovers };
        let (py, rules) = (this.py(), &this.get().0);
        let identify = || rules.identify(key, scope, &request);
        let claim = if body.len() < DETACH_FROM_BYTES { identify() } else { py.detach(identify) };
        Ok(Claim { claim: claim.map_err(|response| answer(py, response))?, rules: this.unbind() })
    }

    #[staticmethod]
    fn keys_of(scope: &str, key: &str) -> PyResult<Vec<String>> {
        core::keys_of(scope, key).map_err(exception)
    }

    #[staticmethod]
    fn to_record(status: u16, headers: Headers, body: &[u8]) -> PyResult<String> {
        Response { status, headers, body: body.into() }.to_record().map_err(exception)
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
}

#[pyclass(module = "watchlock._native")]
pub struct Claim {
    claim: core::Claim,
    rules: Py<Rules>,
}

#[pymethods]
impl Claim {
    #[getter]
    fn key(&self) -> String {
        self.claim.key()
    }

    /// These go over the options of `once` that the application has given.
    #[getter]
    fn options<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (once, options) = (self.claim.options(&OnceOptions::default()), PyDict::new(py));
        options.set_item("fingerprint", once.fingerprint)?;
        options.set_item("label", once.label)?;
        options.set_item("_former_fingerprint", once.former_fingerprint)?;
        options.set_item("_request", once.request)?;
        options.set_item("_recovers", once.recovers)?;
        if self.claim.has_recover() {
            options.set_item("on_crash", "fail")?;
        }
        Ok(options)
    }

    fn replayed(&mut self, py: Python<'_>, record: &str) -> PyResult<()> {
        self.claim.replayed(record).map_err(|response| answer(py, response))
    }

    fn failed(&mut self, py: Python<'_>, code: &str, body: &[u8]) -> PyResult<bool> {
        self.claim.failed(code, body).map_err(|response| answer(py, response))
    }

    fn is_recovery(&self, attempt: u32) -> bool {
        self.claim.is_recovery(attempt)
    }

    fn not_recovered(&mut self) {
        self.claim.not_recovered();
    }

    fn record(&self) -> Recording {
        Recording(self.rules.get().0.record(self.claim.clone()))
    }
}

#[pyclass(module = "watchlock._native")]
pub struct Recording(core::Recording);

#[pymethods]
impl Recording {
    fn start(&mut self, status: u16, headers: Headers, choice: Option<bool>) -> bool {
        self.0.start(status, headers, choice)
    }

    fn add(&mut self, chunk: &[u8]) -> bool {
        self.0.add(chunk)
    }

    fn raised(&mut self, error: &str) {
        self.0.raised(error);
    }

    fn fail(&mut self, error: &str) {
        self.0.fail(error);
    }

    fn finish(&mut self) -> Finish {
        finish(self.0.finish())
    }
}

fn finish(ending: Ending) -> Finish {
    match ending {
        Ending::Returned(result) => ("returned", result, String::new()),
        Ending::Provisional { result, error } => ("provisional", result, error),
        Ending::Retryable => ("retryable", String::new(), String::new()),
        other => unreachable!("a recording never ends as {other:?}"),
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
