//! The `watchlock` command. It is a library too, since the Python sdist carries only what that package depends on.

mod arguments;
#[cfg_attr(not(unix), path = "child_windows.rs")]
mod child;
mod doctor;
mod exit;
mod inspect;
mod nesting;
mod run;
mod settle;
mod show;
mod table;

use std::ffi::OsString;
use std::io::Write;

use clap::{CommandFactory, Parser};
use watchlock::{Client, Event, ForceOptions};

use self::arguments::{Action, Arguments};
use self::exit::Stop;

/// Runs the command and gives its exit status. The first argument is the program's name.
///
/// `watchlock run` takes over the process's signals, so the caller should exit afterwards.
pub fn main(arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let arguments = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(error) => {
            _ = error.print();
            return if error.use_stderr() { exit::USAGE } else { 0 };
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(Stop::from).and_then(|runtime| runtime.block_on(perform(arguments)));
    result.unwrap_or_else(Stop::report)
}

async fn perform(arguments: Arguments) -> Result<u8, Stop> {
    let Arguments { url, prefix, json, action } = arguments;
    if url.trim_start().to_lowercase().starts_with("memory:") {
        return Err(Stop::new(exit::USAGE, "memory:// keeps out no other process, so it is of no use here"));
    }
    let mut client = Client::builder(&url).prefix(&prefix);
    if matches!(action, Action::Run(_)) {
        client = client.on_event(|event| {
            if let Event::Warning(warning) = event {
                show::note(warning);
            }
        });
    }
    let client = client.build()?;
    let result = match action {
        Action::Run(job) => run::run(&client, job).await,
        Action::Status { name } => inspect::status(&client, &name, json).await,
        Action::List { pattern, watch } => inspect::list(&client, &pattern, watch, json).await,
        Action::Unlock { name, force, token, foreign } => {
            let options = ForceOptions { token, foreign, holder_id: None };
            inspect::unlock(&client, &name, force, options, json).await
        }
        Action::Resolve { record, resolution } => {
            settle::settle(&client, record, Some(resolution), json).await
        }
        Action::Forget(record) => settle::settle(&client, record, None, json).await,
        Action::Doctor => doctor::examine(&client, json).await,
        Action::FenceTable { dialect } => {
            writeln!(std::io::stdout(), "{}", dialect.table()).map(|()| 0).map_err(Stop::from)
        }
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "watchlock", &mut script);
            std::io::stdout().write_all(&script).map(|()| 0).map_err(Stop::from)
        }
    };
    client.close().await;
    result
}
