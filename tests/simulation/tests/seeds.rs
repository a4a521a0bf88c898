//! The simulation itself: that it replays, and that its runs reach what they are meant to.

use watchlock_simulation::{Layer, Tally, replay, run};

#[test]
fn a_seed_replays_exactly() {
    for layer in Layer::ALL {
        let traces: Vec<_> = (0..20).map(|seed| replay(layer, seed).1.trace).collect();
        for (seed, trace) in traces.iter().enumerate().rev() {
            assert!(trace.len() > 1);
            assert_eq!(&replay(layer, seed as u64).1.trace, trace, "{layer:?} seed {seed}");
        }
    }
}

#[test]
fn runs_reach_the_rare_outcomes() {
    let mut tally = Tally::default();
    for seed in 0..400 {
        assert_eq!(run(Layer::Engine, seed, &mut tally), Ok(()), "seed {seed}");
    }
    for outcome in [
        "calls cancelled",
        "fault: failover",
        "grants to Redisson",
        "holds lost: not renewed",
        "holds lost: removed",
        "network: message stale",
        "once: later attempts",
        "once: outcome unknown",
        "overlaps within the stated limits",
        "owners: holds joined",
        "pairs of nested holds",
        "replica: no acknowledgement in time",
        "restored: holds",
        "restored: results",
    ] {
        assert!(tally.0.contains_key(outcome), "{outcome}");
    }
}

#[test]
fn runs_with_the_router_reach_the_rare_outcomes() {
    let mut tally = Tally::default();
    for seed in 0..400 {
        assert_eq!(run(Layer::Router, seed, &mut tally), Ok(()), "seed {seed}");
    }
    for outcome in [
        "ASK",
        "CLUSTERDOWN",
        "MOVED",
        "READONLY",
        "TRYAGAIN",
        "WAITs that came up short",
        "calls unavailable",
        "connections read by callers",
        "deletions that stayed",
        "dials refused",
        "failovers to a lagging replica",
        "holds lost",
        "promotions",
        "restarts with less data",
        "results replayed",
        "writes restored",
    ] {
        assert!(tally.0.contains_key(format!("router: {outcome}").as_str()), "{outcome}");
    }
}

#[test]
fn rare_cases_in_the_routers_world_pass() {
    // A stale node's slot map after a failover, a moved address whose old connections stay silent, and a replica with
    // no address that is promoted while it is cut off. Then a result that is put back on a former primary.
    for seed in [594_330, 745_750, 6_987, 110_203] {
        assert_eq!(run(Layer::Router, seed, &mut Tally::default()), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_name_that_was_asked_for_early_and_is_then_re_entered_leaves_no_attempt() {
    assert_eq!(run(Layer::Engine, 25_855, &mut Tally::default()), Ok(()));
}

#[test]
fn an_extension_that_is_answered_after_the_hold_is_put_back_does_not_lose_it() {
    assert_eq!(run(Layer::Engine, 105_749, &mut Tally::default()), Ok(()));
}
