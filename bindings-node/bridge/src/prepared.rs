//! Acquires and plain releases, which cross as numbers: with 64 tasks, JSON would cost them a fifth of their rate.

use std::sync::Arc;

use watchlock_core::{ClientConfig, Command, Context, Ending, Error, Id, Kind, LockOptions, LockSpec};

use crate::{input, to_json};

/// The spec that a client checked last, which is the one that it acquires. Most are made and acquired in one go, so
/// they are read only once, and none has to be freed.
#[derive(Default)]
pub struct Prepared(Option<Arc<LockSpec>>);

impl Prepared {
    /// Checks a spec, given as JSON or as the name of a plain lock. Unless it has just one name, lists them in the order
    /// of a hold's tokens.
    pub fn set(&mut self, text: &str, is_name: bool, config: &ClientConfig) -> Result<Option<String>, Error> {
        self.0 = None;
        let (spec, is_listed) = match is_name {
            true => (LockSpec::new(config, Kind::Lock, &[text], &LockOptions::default())?, false),
            false => input::spec(text, config)?,
        };
        let spec = self.0.insert(spec);
        Ok(is_listed.then(|| to_json(&spec.names().collect::<Vec<_>>())))
    }

    /// `verb` is one of `VERBS` in `src/driver.ts`. `watcher` is the mailbox for the loss of the hold.
    pub fn acquire<M>(
        &self,
        verb: u32,
        scopes: Option<Vec<f64>>,
        within: Option<f64>,
        watcher: M,
    ) -> Result<Command<M>, Error> {
        let (spec, is_scope, try_once) = match (self.0.clone(), verb) {
            (Some(spec), 0) => (spec, false, false),
            (Some(spec), 1) => (spec, false, true),
            (Some(spec), 2) => (spec, true, false),
            (Some(spec), 3) => (spec, true, true),
            (Some(spec), 4) => (spec.resuming()?, false, true),
            _ => return Err(Error::InvalidArgument("there is no such lock or verb".into())),
        };
        let id = |number: f64| Id(number as u64);
        let (scopes, within) = (scopes.into_iter().flatten().map(id).collect(), within.map(id));
        Ok(Command::Acquire(spec, Context { scopes, within, is_scope, try_once, ..Context::new(watcher) }))
    }
}

/// Ends a hold that has nothing to store.
pub fn release<M>(hold: f64) -> Command<M> {
    Command::Release(Id(hold as u64), Ending::default())
}
