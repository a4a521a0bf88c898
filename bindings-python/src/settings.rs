//! Checked options. They belong to no engine, so they stay good in a forked child.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use watchlock_runtime::core::{
    ClientConfig, ClientOptions, Kind, LockOptions, LockSpec, OnceOptions, OptionValue, distinct_names,
};
use watchlock_runtime::{ClientHandle, DEFAULT_CREDENTIALS_REFRESH};

use crate::options::{self, Given, duration, integer, optional, text};
use crate::values::exception;

#[pyclass(frozen, module = "watchlock._native")]
pub struct Settings {
    url: String,
    options: ClientOptions,
    credentials_refresh: Option<Duration>,
    config: ClientConfig,
}

impl Settings {
    pub fn handle(&self) -> PyResult<ClientHandle> {
        ClientHandle::new(&self.url, self.options.clone(), self.credentials_refresh).map_err(exception)
    }

    fn spec(&self, kind: Kind, names: &[impl AsRef<str>], given: &Bound<'_, PyDict>) -> PyResult<Spec> {
        LockSpec::new(&self.config, kind, names, &lock_options(given)?).map(Spec).map_err(exception)
    }
}

#[pymethods]
impl Settings {
    #[new]
    fn new(url: &Bound<'_, PyAny>, given: &Bound<'_, PyDict>) -> PyResult<Self> {
        let url: String = url.extract().map_err(|_| options::wrong_type("url", url, "a str"))?;
        let (mut client, mut has_credentials) =
            (ClientOptions { leaves_leases: true, ..ClientOptions::default() }, false);
        options::each("ClientOptions", given, |option, value| {
            has_credentials |= option == "credentials" && !value.is_none();
            Ok(matches!(option, "credentials" | "on_event")
                || client.set(option, &mut Given(option, value))?)
        })?;
        let credentials_refresh =
            client.refresh_interval(has_credentials, DEFAULT_CREDENTIALS_REFRESH).map_err(exception)?;
        let config =
            ClientHandle::new(&url, client.clone(), credentials_refresh).map_err(exception)?.config().clone();
        Ok(Self { url, options: client, credentials_refresh, config })
    }

    fn lock(&self, name: &Bound<'_, PyAny>, options: &Bound<'_, PyDict>) -> PyResult<Spec> {
        self.spec(Kind::Lock, &[text("name", name)?], options)
    }

    fn side(&self, name: &Bound<'_, PyAny>, writes: bool, options: &Bound<'_, PyDict>) -> PyResult<Spec> {
        self.spec(if writes { Kind::Write } else { Kind::Read }, &[text("name", name)?], options)
    }

    fn semaphore(
        &self,
        name: &Bound<'_, PyAny>,
        permits: &Bound<'_, PyAny>,
        count: &Bound<'_, PyAny>,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<Spec> {
        let kind = Kind::Semaphore { permits: integer("permits", permits)?, count: integer("count", count)? };
        self.spec(kind, &[text("name", name)?], options)
    }

    fn lock_all(&self, names: &Bound<'_, PyAny>, options: &Bound<'_, PyDict>) -> PyResult<Spec> {
        let each = names.try_iter().ok().filter(|_| !names.is_instance_of::<PyString>());
        let each = each.ok_or_else(|| options::wrong("names", names, "a collection of str"))?;
        let mut failure = None;
        let texts = each.map(|name| text("name", &name?));
        let names = distinct_names(texts.map_while(|name| name.map_err(|error| failure = Some(error)).ok()));
        match failure {
            Some(error) => Err(error),
            None => self.spec(Kind::Lock, &names.map_err(exception)?, options),
        }
    }

    fn adopting(&self, ticket: &Bound<'_, PyAny>, given: &Bound<'_, PyDict>) -> PyResult<Spec> {
        LockSpec::adopting(&self.config, &text("ticket", ticket)?, &lock_options(given)?)
            .map(Spec)
            .map_err(exception)
    }

    fn election(
        &self,
        name: &Bound<'_, PyAny>,
        value: &Bound<'_, PyAny>,
        timeout: &Bound<'_, PyAny>,
        label: &Bound<'_, PyAny>,
    ) -> PyResult<Spec> {
        let timeout = optional("watchdog_timeout", timeout, duration)?;
        let label = Given("label", label).optional_text()?;
        LockSpec::election(&self.config, &text("name", name)?, &text("value", value)?, timeout, label)
            .map(Spec)
            .map_err(exception)
    }

    fn once(&self, key: &Bound<'_, PyAny>, given: &Bound<'_, PyDict>) -> PyResult<Spec> {
        let mut once = OnceOptions::default();
        options::each("OnceOptions", given, |option, value| match option {
            "retry_on" => Ok(true),
            "recover" => {
                once.recovers = (!value.is_none()).then_some(true);
                Ok(true)
            }
            // Only the HTTP adapters give these, and they mark them as private.
            "former_fingerprint" | "request" | "recovers" => Ok(false),
            "_former_fingerprint" | "_request" | "_recovers" => {
                once.set(&option[1..], &mut Given(option, value))
            }
            _ => once.set(option, &mut Given(option, value)),
        })?;
        LockSpec::once(&self.config, &text("key", key)?, &once).map(Spec).map_err(exception)
    }
}

fn lock_options(given: &Bound<'_, PyDict>) -> PyResult<LockOptions> {
    let mut lock = LockOptions::default();
    options::each("LockOptions", given, |option, value| {
        Ok(option == "on_lost" || lock.set(option, &mut Given(option, value))?)
    })?;
    Ok(lock)
}

#[pyclass(frozen, module = "watchlock._native")]
pub struct Spec(pub Arc<LockSpec>);

#[pymethods]
impl Spec {
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn kind(&self) -> &str {
        self.0.kind_name()
    }

    #[getter]
    fn label(&self) -> Option<&str> {
        self.0.label()
    }

    fn resuming(&self) -> PyResult<Self> {
        self.0.resuming().map(Self).map_err(exception)
    }

    #[getter]
    fn names(&self) -> Vec<&str> {
        self.0.names().collect()
    }
}
