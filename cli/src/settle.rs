//! `resolve` and `forget`.

use std::fs::File;
use std::io::Read;
use std::slice;

use serde_json::{Value, json};
use watchlock::{Client, Error, OnceState, OnceStatus, SettleOptions};
use watchlock_core::MAX_RESULT_BYTES;
use watchlock_core::idempotency::{self, Response};

use crate::arguments::{Record, Resolution};
use crate::exit::{self, Stop};
use crate::inspect::confirm;
use crate::show;
use crate::table::table;

/// Stores the resolution or, given none, forgets the record.
pub async fn settle(
    client: &Client,
    record: Record,
    resolution: Option<Resolution>,
    json: bool,
) -> Result<u8, Stop> {
    let result = resolution.map(|resolution| result_of(&record, resolution)).transpose()?;
    let (field, past) = if result.is_some() { ("resolved", "resolved") } else { ("forgotten", "forgot") };
    let (mut is_settled, mut left) = (false, None);
    for key in keys_of(&record)? {
        let Some(shown) = client.once_status(&key).await? else { continue };
        let mut options = SettleOptions { token: record.token, force: record.force };
        if options == SettleOptions::default() {
            if !is_unknown(&shown) {
                left = Some(shown);
                continue;
            }
            ask(&shown, result.is_some())?;
            // The answer is about the run that was shown.
            options.token = Some(shown.token);
        }
        if !client.settle(&key, result.clone(), options).await? {
            left = client.once_status(&key).await?;
            continue;
        }
        is_settled = true;
        if result.is_some() {
            break;
        }
    }
    match (json, is_settled) {
        (true, _) => show::print_json(&json!({ "key": record.key, field: is_settled }))?,
        (false, true) => show::print(format_args!("{past} {:?}", record.key))?,
        (false, false) => show::note(&why_left(&record, left)),
    }
    Ok(if is_settled { 0 } else { exit::FAILURE })
}

/// A request has a further key for each redirect that its client has followed.
fn keys_of(record: &Record) -> Result<Vec<String>, Error> {
    match &record.scope {
        Some(scope) => idempotency::keys_of(scope, &record.key),
        None => Ok(vec![record.key.clone()]),
    }
}

/// The JSON to store. A `--result` stays as it was given, so that no number is rounded.
fn result_of(record: &Record, resolution: Resolution) -> Result<String, Stop> {
    let is_request = record.scope.is_some() || idempotency::is_request_key(&record.key);
    if is_request == resolution.result.is_some() {
        let advice = "give --status for an HTTP request, by its --scope or its whole key, and --result for any other key";
        return Err(Stop::new(exit::USAGE, advice));
    }
    let Some(text) = &resolution.result else { return Ok(response_of(resolution)?.to_record()?) };
    match serde_json::from_str::<Value>(text) {
        Ok(_) => Ok(text.trim().into()),
        Err(why) => {
            Err(Stop::new(exit::USAGE, format!("--result must be JSON, with any text in quotes: {why}")))
        }
    }
}

fn response_of(resolution: Resolution) -> Result<Response, Stop> {
    let headers = resolution.header.iter().map(|line| match line.split_once(':') {
        Some((name, value)) => Ok((name.trim().into(), idempotency::latin_1(value.trim().as_bytes()))),
        None => Err(Stop::new(exit::USAGE, format!("--header ({line:?}) must be like 'Name: value'"))),
    });
    let mut body = resolution.body.unwrap_or_default().into_bytes();
    if let Some(path) = &resolution.body_file {
        // This much is already too large to store, so the rest need not be read.
        let read =
            File::open(path).and_then(|file| file.take(MAX_RESULT_BYTES as u64).read_to_end(&mut body));
        read.map_err(|why| Stop::new(exit::USAGE, format!("--body-file ({path:?}) cannot be read: {why}")))?;
    }
    Ok(Response {
        status: resolution.status.unwrap_or_default(),
        headers: headers.collect::<Result<_, _>>()?,
        body,
    })
}

fn is_unknown(status: &OnceStatus) -> bool {
    matches!(status.state, OnceState::Crashed | OnceState::Failed)
}

fn ask(shown: &OnceStatus, has_result: bool) -> Result<(), Stop> {
    let question = match has_result {
        true => "Every later caller will get this result. Store it?",
        false => "Its effect may have happened, and the next caller will run it again. Forget it?",
    };
    if confirm(&table(&[], slice::from_ref(shown), &shown.deadlocks), question)? {
        return Ok(());
    }
    Err(Stop::new(exit::FAILURE, format!("left as it is; with --token {} it does not ask", shown.token)))
}

fn why_left(record: &Record, status: Option<OnceStatus>) -> String {
    let Some(status) = status else { return format!("found no record of {:?}", record.key) };
    let (attempt, token, state) = (status.attempt, status.token, status.state.as_str());
    let advice = if is_unknown(&status) || record.force {
        "that is another run"
    } else {
        "without --force only an unknown outcome is settled"
    };
    format!("left as it is: attempt {attempt}, with token {token}, is {state}, and {advice}")
}
