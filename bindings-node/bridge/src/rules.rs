//! The core's rules for spans, elections and unknown options. `src/core-rules.ts` has the same shapes as types.

use serde::{Deserialize, Serialize};
use watchlock_core::{Aim, ClientConfig, Command, Error, Seen, Spelling, Term, advice};

use crate::input::{command, parse, spec};
use crate::to_json;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Rule {
    /// An unknown option, and those that there are.
    Advice(String, Vec<String>),
    /// The aim, the kind of primitive and the error's code.
    SpanEnd(String, String, Option<String>),
    /// The fields of a [`Term`].
    AfterTerm(bool, bool, bool, Option<String>),
    /// What a watcher had seen, and the token of the leader that it has now been told of.
    Seen(Option<(u64, bool)>, Option<u64>),
}

/// Applies a rule that needs no client.
pub fn apply_rule(json: &str) -> Result<String, Error> {
    Ok(match parse(json)? {
        Rule::Advice(unknown, known) => {
            let known: Vec<_> = known.iter().map(String::as_str).collect();
            to_json(&advice(&unknown, &known, Spelling::CamelCase))
        }
        Rule::SpanEnd(aim, kind, code) => {
            let end = aim.parse::<Aim>()?.span_end(&kind, code.as_deref());
            to_json(&end.map(|end| (end.outcome, end.is_error)))
        }
        Rule::AfterTerm(has_led, has_returned, is_lost, error) => {
            to_json(&Term { has_led, has_returned, is_lost, error: error.as_deref() }.next().as_str())
        }
        Rule::Seen(before, token) => {
            let Seen { token, is_vacant } = seen(before).then(token);
            to_json(&(token, is_vacant))
        }
    })
}

pub(crate) fn seen(fields: Option<(u64, bool)>) -> Seen {
    fields.map(|(token, is_vacant)| Seen { token, is_vacant }).unwrap_or_default()
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Description<'a> {
    Acquire { name: &'a str, kind: &'a str, label: Option<&'a str> },
    Reenter { hold: u64 },
    End { hold: u64, aim: &'a str },
}

/// What a call, or the acquire of a spec, means for the spans, if anything.
pub fn describe(json: &str, is_spec: bool, config: &ClientConfig) -> Option<String> {
    if is_spec {
        let (spec, _) = spec(json, config).ok()?;
        let (name, kind, label) = (spec.name(), spec.kind_name(), spec.label());
        return Some(to_json(&Description::Acquire { name, kind, label }));
    }
    Some(to_json(&match &command(json, config, || ()).ok()? {
        Command::Reenter(hold, _) => Description::Reenter { hold: hold.0 },
        Command::Release(hold, ending) => Description::End { hold: hold.0, aim: Aim::of(ending).as_str() },
        Command::Detach(hold, _) => Description::End { hold: hold.0, aim: Aim::Detached.as_str() },
        _ => return None,
    }))
}
