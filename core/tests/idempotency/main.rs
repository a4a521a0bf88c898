//! The rules of the `Idempotency-Key` header. `tests/adapters` tries them through each framework.

mod fuzz;

use watchlock_core::idempotency::{Options, Request, Response, Rules};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

fn rules() -> Rules {
    Rules::new(Options::default()).unwrap()
}

fn key_of(header: &[u8]) -> Result<String, u16> {
    rules().admit("POST", Some(header), None).map(Option::unwrap).map_err(|response| response.status)
}

fn fingerprint_of(request: Request<'_>) -> Result<[u8; 32], u16> {
    let identity = rules().identify("k", "ann", &Request { method: "POST", ..request });
    identity.map(|identity| identity.fingerprint).map_err(|response| response.status)
}

fn fingerprint(content_type: &str, body: impl AsRef<[u8]>) -> Result<[u8; 32], u16> {
    let (content_type, body) = (content_type.as_bytes(), body.as_ref());
    fingerprint_of(Request { target: b"/pay", content_type, body, ..Request::default() })
}

/// The members of each group are one request, and no two groups are.
fn assert_groups<T: std::fmt::Debug>(groups: &[&[T]], digest: impl Fn(&T) -> Result<[u8; 32], u16>) {
    let members = || groups.iter().enumerate().flat_map(|(at, group)| group.iter().map(move |it| (at, it)));
    for ((group, a), (other_group, b)) in members().flat_map(|a| members().map(move |b| (a, b))) {
        assert_eq!(digest(a).unwrap() == digest(b).unwrap(), group == other_group, "{a:?} and {b:?}");
    }
}

#[test]
fn a_key_is_a_string_or_a_token_with_any_parameters() {
    for header in ["8e0-Z=", "\"8e0-Z=\"", " 8e0-Z=\t", "8e0-Z=;a", "\"8e0-Z=\";a=1;b=\"x;y\"; c=:AA==:"] {
        assert_eq!(key_of(header.as_bytes()).as_deref(), Ok("8e0-Z="), "{header}");
    }
    assert_eq!(key_of(br#""a \"b\" \\""#).as_deref(), Ok(r#"a "b" \"#));
    for header in ["", "\"\"", ";a", "a;", "a;A", "a b", "a,b", "\"a\"b", "\"a", "a\"", "é", "\"\\n\"", "(a)"]
    {
        assert_eq!(key_of(header.as_bytes()), Err(400), "{header}");
    }
}

#[test]
fn json_is_compared_by_value_with_exact_numbers() {
    let groups: &[&[&str]] = &[
        &["10", "10.0", "1e1", "0.100E+2", " 1000e-2\n", "\u{feff}10"],
        &["-10"],
        &["0", "-0", "0.0e7"],
        &["9007199254740992"],
        &["9007199254740993"],
        &["0.1"],
        &["0.10000000000000001"],
        &["1e99999999999"],
        &["1e99999999998"],
        &["\"10\""],
        &["\"é😀/\"", r#""\u00E9\ud83d\ude00\/""#],
        &[r#""\ud83d""#],
        &[r#""\ud83e""#],
        &[r#""\ufffd""#],
        &[r#"{"a":1,"b":{"c":2,"d":3}}"#, r#"{ "b": {"d":3, "c":2}, "\u0061": 1 }"#],
        &[r#"{"a":1,"a":2}"#],
        &[r#"{"a":2,"a":1}"#],
        &[r#"{"a":2}"#],
        &["[1,2]"],
        &["[2,1]"],
        &["[12]"],
        &["[[1],2]"],
        &["[0,0]"],
        &["[0]"],
        &["null"],
        &["false"],
        &["[]"],
        &["{}"],
        &[""],
    ];
    assert_groups(groups, |body| fingerprint(JSON, body));
}

#[test]
fn forms_and_targets_are_compared_by_their_decoded_bytes() {
    let forms: &[&[&str]] = &[
        &["a=1&b=x+y", "b=x%20y&%61=1&"],
        &["a=1&b=x%2By"],
        &["a=1%26b=x+y"],
        &["a=1&a=2"],
        &["a=2&a=1"],
        &["i[][a]=1&i[][b]=2"],
        &["i[][b]=2&i[][a]=1"],
        &["a=%FE"],
        &["a=%FF"],
    ];
    assert_groups(forms, |body| fingerprint(FORM, body));
    let targets: &[&[&str]] = &[
        &["/a/b", "/%61/b", "/a/b?"],
        &["/a%2Fb"],
        &["/a/b/"],
        &["/a/b?c=1&d", "/a/b?d=&c=1"],
        &["/a/b%3Fc=1&d"],
    ];
    assert_groups(targets, |it| fingerprint_of(Request { target: it.as_bytes(), ..Request::default() }));
}

#[test]
fn the_type_and_the_encoding_count_but_not_their_spelling() {
    let groups: &[&[(&str, &str)]] = &[
        &[(JSON, ""), ("Application/JSON; Charset=\"UTF-8\"", "identity")],
        &[("application/json; charset=utf-16", "")],
        &[("application/merge-patch+json", "")],
        &[("text/plain", "")],
        &[("", "")],
        &[(JSON, "gzip"), (JSON, "GZIP")],
    ];
    assert_groups(groups, |(content_type, encoding)| {
        let (content_type, content_encoding) = (content_type.as_bytes(), encoding.as_bytes());
        fingerprint_of(Request { content_type, content_encoding, body: b"[1]", ..Request::default() })
    });
}

/// Records outlive a deploy, so a change here turns retries into 422s.
#[test]
fn fingerprints_stay_as_they_are() {
    let upload = "--b\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n1\r\n--b--\r\n";
    let requests = [
        (JSON, r#"{"b":[1.50,"é"],"a":null}"#),
        (FORM, "b=1&a=2"),
        ("multipart/form-data; boundary=b", upload),
    ];
    let starts = requests.map(|(kind, body)| fingerprint(kind, body).map(|it| [it[0], it[1], it[2], it[3]]));
    assert_eq!(starts.map(|start| u32::from_be_bytes(start.unwrap())), [3412237564, 3965288450, 2235152180]);
}

#[test]
fn only_a_response_that_turned_the_request_away_frees_its_key() {
    let frees = |status, headers: &[(&str, &str)], choice| {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        rules().record(status, headers, Some(Vec::new()), choice, true).is_none()
    };
    let freeing: Vec<_> = (200..600).filter(|status| frees(*status, &[], None)).collect();
    let expected = [307, 308, 401, 403, 404, 405, 407, 408, 411, 412, 413, 414, 415, 417, 421, 425, 426, 428];
    assert_eq!(freeing, [&expected[..], &[429, 431, 501, 505, 511]].concat());
    assert!((200..600).all(|status| {
        frees(status, &[("Retry-After", "1")], None) == (status >= 400 || freeing.contains(&status))
    }));
    let made_by_framework = |choice| rules().record(429, Vec::new(), Some(Vec::new()), choice, false);
    assert!(made_by_framework(None).is_some() && made_by_framework(Some(false)).is_none());
    assert!(frees(201, &[], Some(false)) && !frees(429, &[], Some(true)));
    assert!(!frees(429, &[("Idempotency-Store", "True")], Some(false)));
}

#[test]
fn a_stored_response_keeps_its_bytes_and_repeated_headers() {
    let rules = Rules::new(Options { replay_headers: vec!["Link".into()], ..Options::default() }).unwrap();
    let header = |name: &str, value: &str| (name.to_owned(), value.to_owned());
    let kept = [header("link", "<a>"), header("link", "<\u{e9}>")];
    let record =
        rules.record(201, [&kept[..], &[header("x-trace", "1")]].concat(), Some(vec![0, 255]), None, true);
    let headers = [&kept[..], &[header("idempotent-replayed", "true")]].concat();
    assert_eq!(Response::replay(&record.unwrap()), Response { status: 201, headers, body: vec![0, 255] });
}
