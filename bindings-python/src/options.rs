//! Python values as options. A wrong one is `InvalidArgument`, naming the option and the value.

use std::fmt;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBool, PyBytes, PyDelta, PyDict};
use watchlock_runtime::core::{Error, OptionValue, Spelling, advice, duration_from_millis};

use crate::values;

const LONGEST_SHOWN: usize = 80;

type Value<'py> = Bound<'py, PyAny>;

/// An option's name and its value.
pub struct Given<'a, 'py>(pub &'a str, pub &'a Value<'py>);

impl OptionValue for Given<'_, '_> {
    type Error = PyErr;

    fn duration(&mut self) -> PyResult<Option<Duration>> {
        optional(self.0, self.1, duration)
    }

    fn flag(&mut self) -> PyResult<Option<bool>> {
        optional(self.0, self.1, flag)
    }

    fn count(&mut self) -> PyResult<Option<u32>> {
        optional(self.0, self.1, integer)
    }

    fn text(&mut self) -> PyResult<String> {
        Ok(text(self.0, self.1)?.to_string())
    }

    fn optional_text(&mut self) -> PyResult<Option<String>> {
        optional(self.0, self.1, |option, value| Ok(text(option, value)?.to_string()))
    }

    fn bytes(&mut self) -> PyResult<Option<Vec<u8>>> {
        optional(self.0, self.1, |option, value| {
            let bytes = value.cast::<PyBytes>().ok().map(|bytes| bytes.as_bytes().to_vec());
            let bytes = bytes.or_else(|| value.extract().ok().map(String::into_bytes));
            bytes.ok_or_else(|| wrong_type(option, value, "bytes or a str of valid Unicode"))
        })
    }

    fn refusal(error: Error) -> PyErr {
        values::exception(error)
    }
}

/// Calls `set` for each entry; it says whether it knew the option. `declared_by` names their class in `_values/options.py`.
pub fn each(
    declared_by: &str,
    options: &Bound<'_, PyDict>,
    mut set: impl FnMut(&str, &Value<'_>) -> PyResult<bool>,
) -> PyResult<()> {
    for (option, value) in options {
        let name = text("option", &option)?;
        if !set(&name, &value)? {
            let declared = options.py().import("watchlock._values.options")?.getattr(declared_by)?;
            let known: Vec<String> =
                declared.getattr("__annotations__")?.cast::<PyDict>()?.keys().extract()?;
            let known: Vec<&str> = known.iter().map(String::as_str).collect();
            let suggestion = advice(&name, &known, Spelling::SnakeCase);
            return Err(invalid(format!("unknown option {}; {suggestion}", Shown(&option))));
        }
    }
    Ok(())
}

pub fn optional<T>(
    option: &str,
    value: &Value<'_>,
    read: impl Fn(&str, &Value<'_>) -> PyResult<T>,
) -> PyResult<Option<T>> {
    (!value.is_none()).then(|| read(option, value)).transpose()
}

pub fn duration(option: &str, value: &Value<'_>) -> PyResult<Duration> {
    let seconds = if value.is_instance_of::<PyDelta>() {
        value.call_method0("total_seconds")?.extract().ok()
    } else {
        value.extract::<f64>().ok().filter(|_| !value.is_instance_of::<PyBool>())
    };
    let seconds = seconds.ok_or_else(|| wrong(option, value, "a number of seconds or a timedelta"))?;
    duration_from_millis(option, seconds * 1000.0, Shown(value)).map_err(values::exception)
}

pub fn integer<T: TryFrom<u64>>(option: &str, value: &Value<'_>) -> PyResult<T> {
    let number = value.extract::<u64>().ok().filter(|_| !value.is_instance_of::<PyBool>());
    number.and_then(|number| number.try_into().ok()).ok_or_else(|| {
        wrong(option, value, &format!("an integer, not negative and below 2**{}", size_of::<T>() * 8))
    })
}

pub fn flag(option: &str, value: &Value<'_>) -> PyResult<bool> {
    value.extract().map_err(|_| wrong(option, value, "True or False"))
}

pub fn text(option: &str, value: &Value<'_>) -> PyResult<PyBackedStr> {
    value.extract().map_err(|_| wrong(option, value, "a str of valid Unicode"))
}

pub fn wrong(option: &str, value: &Value<'_>, wanted: &str) -> PyErr {
    invalid(format!("{option} ({}) must be {wanted}", Shown(value)))
}

/// For a value that may hold a secret.
pub fn wrong_type(option: &str, value: &Value<'_>, wanted: &str) -> PyErr {
    invalid(format!("{option} ({}) must be {wanted}", value.get_type()))
}

pub fn invalid(message: String) -> PyErr {
    values::exception(Error::InvalidArgument(message))
}

/// The start of a value's `repr`, worked out only if it is printed.
struct Shown<'a, 'py>(&'a Value<'py>);

impl fmt::Display for Shown<'_, '_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let repr = self.0.repr().map_or_else(|_| self.0.get_type().to_string(), |repr| repr.to_string());
        let more = if repr.chars().nth(LONGEST_SHOWN).is_some() { "..." } else { "" };
        write!(formatter, "{repr:.LONGEST_SHOWN$}{more}")
    }
}
