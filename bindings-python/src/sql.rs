//! The statements of `watchlock.sql`, and what their answers mean.

use pyo3::prelude::*;
use watchlock_runtime::core::sql::{self, Dialect, Placeholders, Value};

use crate::settings::Spec;
use crate::values::exception;

#[derive(IntoPyObject)]
pub enum Parameter {
    Text(String),
    Token(u64),
}

/// The SQL, its parameters and, for a query, the name to judge its answer with.
type Statement = (String, Vec<Parameter>, Option<String>);

/// `paramstyle` is named as in PEP 249. Any other is the database's own.
#[pyfunction]
pub fn fence_statements(
    spec: &Spec,
    tokens: Vec<u64>,
    dialect: &str,
    paramstyle: &str,
) -> PyResult<Vec<Statement>> {
    let placeholders = match paramstyle {
        "format" => Placeholders::Format,
        "named" => Placeholders::Named,
        _ => Placeholders::Native,
    };
    let statements = dialect.parse().and_then(|dialect| sql::fence(&spec.0, &tokens, dialect, placeholders));
    let parameter = |value| match value {
        Value::Text(text) => Parameter::Text(text),
        Value::Token(token) => Parameter::Token(token),
    };
    let each = statements.map_err(exception)?.into_iter();
    Ok(each.map(|it| (it.sql, it.values.into_iter().map(parameter).collect(), it.checks)).collect())
}

#[pyfunction]
pub fn judge_fence(name: &str, answer: Option<&str>, is_outside: bool) -> PyResult<()> {
    sql::judge(name, answer, is_outside).map_err(exception)
}

#[pyfunction]
pub fn fence_table(dialect: &str) -> PyResult<&'static str> {
    dialect.parse().map(Dialect::create_table).map_err(exception)
}
