//! What became of a request, going by its recording.

use watchlock_core::Ending;
use watchlock_core::idempotency::{Options, Recording, Request, Response, Rules};

use crate::{claim_of, rules};

pub fn headers(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

fn recording() -> Recording {
    rules().record(claim_of(Request::default()))
}

fn outcome(mut recording: Recording) -> (&'static str, Option<Response>) {
    let replay = |record: String| claim_of(Request::default()).replayed(&record).err();
    match recording.finish() {
        Ending::Returned(result) => ("done", replay(result)),
        Ending::Provisional { result, .. } => ("unknown", replay(result)),
        Ending::Retryable => ("not done", None),
        other => panic!("{other:?}"),
    }
}

fn outcome_of(status: u16, sent: &[(&str, &str)], choice: Option<bool>) -> &'static str {
    let mut recording = recording();
    recording.start(status, headers(sent), choice);
    outcome(recording).0
}

#[test]
fn nothing_frees_a_key_but_the_word_of_the_application() {
    for status in 200..600 {
        let expected = if status == 408 || status >= 500 { "unknown" } else { "done" };
        assert_eq!(outcome_of(status, &[], None), expected);
        assert_eq!(outcome_of(status, &[("Retry-After", "1")], None), expected);
        assert_eq!(outcome_of(status, &[("Idempotency-Store", "True")], Some(false)), expected);
        assert_eq!(outcome_of(status, &[("Idempotency-Store", "false")], Some(true)), "not done");
        assert_eq!(outcome_of(status, &[], Some(false)), "not done");
    }
}

#[test]
fn an_exception_is_unknown_and_keeps_the_response_of_the_framework() {
    let mut raised = recording();
    raised.raised("NotFound");
    raised.start(404, Vec::new(), None);
    let (kind, response) = outcome(raised);
    assert_eq!((kind, response.unwrap().status), ("unknown", 404));
}

#[test]
fn a_failure_discards_the_response_with_its_mark() {
    let mut failed = recording();
    failed.start(201, headers(&[("Idempotency-Store", "false")]), None);
    failed.fail("IntegrityError");
    for (kind, response) in [outcome(failed), outcome(recording())] {
        assert_eq!((kind, response.unwrap().body), ("unknown", Response::failure().body));
    }
}

#[test]
fn the_hold_ends_at_a_declared_length_or_at_what_can_be_stored() {
    let mut declared = recording();
    assert!(declared.start(204, Vec::new(), None));
    assert!(!declared.start(200, headers(&[("Content-Length", "2")]), None));
    assert_eq!([declared.add(b"a"), declared.add(b"b")], [false, true]);

    let mut endless = recording();
    endless.start(200, Vec::new(), None);
    assert_eq!([endless.add(&vec![0; 700_000]), endless.add(&vec![0; 700_000])], [false, true]);
    let (kind, response) = outcome(endless);
    assert_eq!(kind, "done");
    assert!(String::from_utf8(response.unwrap().body).unwrap().contains("urn:watchlock:response-too-large"));
}

#[test]
fn a_stored_response_keeps_its_bytes_and_repeated_headers() {
    let rules = Rules::new(Options { replay_headers: vec!["Link".into()], ..Options::default() }).unwrap();
    let mut recording = rules.record(claim_of(Request::default()));
    recording.start(201, headers(&[("Link", "<a>"), ("link", "<é>"), ("x-trace", "1")]), None);
    recording.add(&[0, 255]);
    let headers = headers(&[("link", "<a>"), ("link", "<é>"), ("idempotent-replayed", "true")]);
    assert_eq!(outcome(recording).1, Some(Response { status: 201, headers, body: vec![0, 255] }));
}

#[test]
fn an_operator_cannot_store_what_could_not_be_replayed() {
    let record = |status, sent: &[(&str, &str)], size| {
        Response { status, headers: headers(sent), body: vec![0; size] }.to_record()
    };
    let stored = record(201, &[("X-Trace", "1"), ("Content-Length", "1")], 1).unwrap();
    assert_eq!(stored, r#"{"status":201,"headers":[["x-trace","1"]],"body":"AA=="}"#);
    for refused in [
        record(100, &[], 0),
        record(201, &[("Set-Cookie", "a=b")], 0),
        record(201, &[("Location", "/\r\n")], 0),
        record(201, &[], 1 << 20),
    ] {
        assert_eq!(refused.unwrap_err().code(), "INVALID_ARGUMENT");
    }
}
