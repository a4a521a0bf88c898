//! The rules of the `Idempotency-Key` header. `tests/adapters` tries them through each framework.

mod claims;
mod fuzz;
mod outcomes;

use watchlock_core::OnceOptions;
use watchlock_core::idempotency::{Claim, Options, Request, Rules, latin_1};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

fn rules() -> Rules {
    Rules::new(Options::default()).unwrap()
}

fn key_of(header: &[u8]) -> Result<String, u16> {
    rules()
        .admit("POST", Some(&latin_1(header)), None)
        .map(Option::unwrap)
        .map_err(|response| response.status)
}

fn claim_of(request: Request<'_>) -> Claim {
    rules().identify("k", "ann", &Request { method: "POST", ..request }).unwrap()
}

fn fingerprint_of(request: Request<'_>) -> Vec<u8> {
    claim_of(request).options(&OnceOptions::default()).fingerprint.unwrap()
}

fn fingerprint(content_type: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let (content_type, body) = (content_type.as_bytes(), body.as_ref());
    fingerprint_of(Request { target: b"/pay", content_type, body, ..Request::default() })
}

/// The members of each group are one request, and no two groups are.
fn assert_groups<T: std::fmt::Debug>(groups: &[&[T]], digest: impl Fn(&T) -> Vec<u8>) {
    let members = || groups.iter().enumerate().flat_map(|(at, group)| group.iter().map(move |it| (at, it)));
    for ((group, a), (other_group, b)) in members().flat_map(|a| members().map(move |b| (a, b))) {
        assert_eq!(digest(a) == digest(b), group == other_group, "{a:?} and {b:?}");
    }
}

#[test]
fn only_a_quoted_key_has_parameters() {
    for header in ["8e0-Z=", "\"8e0-Z=\"", " 8e0-Z=\t", "\"8e0-Z=\";a=1;b=\"x;y\"; c=:AA==:"] {
        assert_eq!(key_of(header.as_bytes()).as_deref(), Ok("8e0-Z="), "{header}");
    }
    assert_eq!(key_of(br#""a \"b\" \\""#).as_deref(), Ok(r#"a "b" \"#));
    for opaque in ["user=7;order=1", "ann@shop", "a b", "{a}", "a, b", "a\"", "(a)", "é", &"x".repeat(255)] {
        assert_eq!(key_of(opaque.as_bytes()).as_deref(), Ok(opaque));
    }
    assert_eq!(key_of(b"\xe9").as_deref(), Ok("é"));
    for header in ["", " ", "\"\"", "\"a\"b", "\"a", "\"a\";", "\"\\n\"", &"x".repeat(256)] {
        assert_eq!(key_of(header.as_bytes()), Err(400), "{header}");
    }
}

#[test]
fn a_body_that_cannot_be_parsed_is_compared_by_its_bytes() {
    let deep = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let (deeper, deepest) = (deep(129), deep(200_000));
    // `t` is also how `true` is encoded for its fingerprint.
    let bodies = ["[NaN]", "[ NaN]", "[Infinity]", "{\"a\":", "true", "t", &deeper, &deepest];
    for kind in [JSON, "multipart/form-data", "multipart/form-data; boundary=b"] {
        assert_groups(&bodies.each_ref().map(std::slice::from_ref), |body| fingerprint(kind, body));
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
    let starts = requests.map(|(kind, body)| fingerprint(kind, body)[..4].try_into().unwrap());
    assert_eq!(starts.map(u32::from_be_bytes), [3412237564, 3965288450, 2235152180]);
}
