//! What is asked of `once`, and what is made of its answers.

use watchlock_core::idempotency::{Claim, Request, keys_of};
use watchlock_core::{Ending, OnCrash, OnceOptions};

use crate::outcomes::headers;
use crate::{claim_of, rules};

fn claim_at(url: &str) -> Claim {
    let (origin, target) =
        url.split_at(url.find("//").map_or(0, |at| at + 2 + url[at + 2..].find('/').unwrap()));
    claim_of(Request { origin, target: target.as_bytes(), ..Request::default() })
}

#[test]
fn a_redirect_lets_its_follower_on_and_never_a_retry() {
    const FOLLOWS: u16 = 0;
    let cases = [
        ("/pay/", 307, "http://shop/pay", "/pay", FOLLOWS),
        ("/pay", 301, "/api/pay/", "/pay/", FOLLOWS),
        ("/pay", 307, "/v2/pay", "/pay", 307),
        ("/pay", 307, "/v2/pay", "/%70ay", 307),
        ("/pay", 307, "/v2/pay", "/pay?amount=2", 422),
        ("/pay", 307, "/pay?v=2", "/pay?v=2", FOLLOWS),
        ("/pay?v=2", 307, "/pay?v=2", "/pay?v=2", 307),
        ("/pay", 302, "/pay?paid", "/pay?paid", 422),
        ("http://shop/pay", 308, "https://shop/pay", "https://shop/pay", FOLLOWS),
        ("http://shop/pay", 308, "https://shop/pay", "http://shop/pay", 308),
        ("http://shop/pay", 308, "https://shop/pay", "http://twin/pay", 308),
        ("http://shop/pay", 302, "https://shop/pay", "https://shop/pay", 302),
        ("https://shop/pay", 307, "https://shop/pay", "https://shop/pay", 307),
        ("http://pod/pay", 307, "https://shop/v2/pay", "https://shop/pay", 307),
    ];
    for case @ (first, status, location, next, expected) in cases {
        let mut recording = rules().record(claim_at(first));
        recording.start(status, headers(&[("Location", location)]), None);
        let Ending::Returned(record) = recording.finish() else { panic!("{case:?}") };
        assert!(record.starts_with(r#"{"redirect":"#) && !record.contains(r#""/pay?v=2"}"#));

        let mut claim = claim_at(next);
        assert_eq!(
            claim.replayed(&record).map_or_else(|answer| answer.status, |()| FOLLOWS),
            expected,
            "{case:?}"
        );
        assert_eq!(claim.key(), keys_of("ann", "\"k\"").unwrap()[usize::from(expected == FOLLOWS)]);
    }
}

#[test]
fn a_key_is_taken_through_only_a_few_redirects() {
    let mut recording = rules().record(claim_at("/a"));
    recording.start(307, headers(&[("Location", "/b")]), None);
    let Ending::Returned(record) = recording.finish() else { panic!() };
    let mut claim = claim_at("/b");
    while claim.replayed(&record).is_ok() {}
    assert_eq!(claim.key(), keys_of("ann", "k").unwrap().pop().unwrap());
}

#[test]
fn only_a_mismatch_hashes_the_body_as_version_0_1_did() {
    let mut claim = claim_at("/pay");
    let former = |claim: &Claim| claim.options(&OnceOptions::default()).former_fingerprint;
    assert_eq!(former(&claim), None);
    assert_eq!(claim.failed("MISMATCH", b""), Ok(true));
    assert!(former(&claim).is_some());
    assert_eq!(claim.failed("MISMATCH", b"").unwrap_err().status, 422);
}

#[test]
fn what_recover_cannot_tell_is_not_run_again() {
    let mut claim = claim_of(Request { recovers: true, ..Request::default() });
    assert_eq!([claim.is_recovery(1), claim.is_recovery(2)], [false, true]);
    claim.not_recovered();
    let options = claim.options(&OnceOptions { on_crash: OnCrash::Retry, ..OnceOptions::default() });
    assert_eq!((options.recovers, options.on_crash), (Some(false), OnCrash::Fail));
}

#[test]
fn a_listing_gets_no_query_and_a_label_that_fits() {
    let claim =
        claim_of(Request { target: b"/pay?card=1", label: Some(&"€".repeat(99)), ..Request::default() });
    let options = claim.options(&OnceOptions::default());
    assert_eq!((options.request.unwrap(), options.label.unwrap()), ("POST /pay".into(), "€".repeat(85)));
}
