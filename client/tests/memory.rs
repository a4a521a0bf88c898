//! `memory://` and its faults.

#![cfg(feature = "memory")]

use std::pin::{Pin, pin};
use std::task::{Context, Waker};
use std::time::Duration;

use watchlock::{Client, Error, LossReason, Recovered, blocking};

const MINUTE: Duration = Duration::from_secs(60);

/// Polls a call, which begins it if need be.
fn is_pending(call: &mut Pin<&mut impl Future>) -> bool {
    call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

#[tokio::test]
async fn clients_share_a_server_only_under_the_same_url() -> Result<(), Error> {
    let hold = Client::new("memory://shared")?.lock("a").acquire().await?;
    assert!(Client::new("memory://other")?.lock("a").try_acquire().await?.is_some());
    let rival = Client::new("memory://shared")?.lock("a");
    assert!(rival.try_acquire().await?.is_none());

    let token = hold.token();
    let (next, released) = tokio::join!(rival.acquire(), hold.release());
    released?;
    assert!(next?.token() > token);
    Ok(())
}

#[tokio::test]
async fn a_lost_hold_is_told_before_lose_returns() -> Result<(), Error> {
    let client = Client::builder("memory://lose").prefix("app:").build()?;
    let (lost, kept) = (client.lock("a").acquire().await?, client.lock("b").acquire().await?);
    client.testing()?.lose("a")?;
    assert_eq!(lost.check().unwrap_err().loss_reason(), Some(LossReason::Removed));
    kept.check()?;
    assert!(client.lock("a").try_acquire().await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_once_that_outlasts_max_hold_is_told_and_its_result_is_replayed() -> Result<(), Error> {
    let once = Client::new("memory://max-hold")?.once("k").max_hold(Duration::from_secs(1));
    let hang = async |hold: watchlock::Hold| {
        Ok::<_, Error>(hold.lost().await.loss_reason() == Some(LossReason::MaxHold))
    };
    let (first, retry) = (once.run_detailed(hang).await?, once.run_detailed(hang).await?);
    assert_eq!([first.value, first.replayed, retry.value, retry.replayed], [true, false, true, true]);
    Ok(())
}

#[tokio::test]
async fn losing_a_once_looks_like_a_crash() -> Result<(), Error> {
    let client = Client::new("memory://once")?;
    let run = client.once("k");
    let first = run.run(async |hold| {
        client.testing()?.lose("k")?;
        hold.check()
    });
    assert_eq!(first.await.unwrap_err().code(), "LOCK_LOST");
    assert_eq!(run.run(async |_| Ok::<_, Error>(())).await.unwrap_err().code(), "OUTCOME_UNKNOWN");
    Ok(())
}

#[tokio::test]
async fn an_outage_fails_calls_and_ends_holds_until_it_is_over() -> Result<(), Error> {
    let client = Client::builder("memory://outage").watchdog_timeout(Duration::from_secs(1)).build()?;
    let hold = client.lock("a").acquire().await?;
    client.testing()?.set_outage(true);
    assert_eq!(client.ping().await.unwrap_err().code(), "UNAVAILABLE");
    hold.lost().await;
    assert_eq!(hold.check().unwrap_err().loss_reason(), Some(LossReason::Expired));
    client.testing()?.set_outage(false);
    client.lock("a").acquire().await?.release().await
}

#[test]
fn testing_is_refused_on_a_real_url() {
    assert_eq!(Client::new("redis://127.0.0.1").unwrap().testing().unwrap_err().code(), "INVALID_ARGUMENT");
}

#[test]
fn any_text_names_a_server_of_its_own() -> Result<(), Error> {
    let names =
        ["tests/a.py::test[1-é/x]", "pays › once #2", "a b", "a%20b", "A b", "a b ", "u:p@a?db=1", "\"\n"];
    for name in names {
        Client::new(&format!("memory://{name}"))?.testing()?.hold("a")?;
    }
    for name in names {
        assert!(blocking::Client::new(&format!("memory://{name}"))?.lock("a").try_acquire()?.is_none());
    }
    Ok(())
}

#[tokio::test]
async fn a_name_that_a_test_holds_is_busy_for_every_primitive_until_it_is_released() -> Result<(), Error> {
    let client = Client::builder("memory://hold").prefix("app:").build()?;
    let (testing, rw, once) = (client.testing()?, client.rw_lock("a"), client.once("a"));
    let run = async |_| Ok::<_, Error>(());
    for lock in
        [client.lock("a"), rw.read(), rw.write(), client.semaphore("a", 5), client.lock_all(["0", "a"])]
    {
        testing.hold("a")?;
        assert_eq!(testing.hold("a").unwrap_err().code(), "INVALID_ARGUMENT");
        assert!(lock.try_acquire().await?.is_none());
        let mut waiter = pin!(lock.acquire());
        testing.advance(MINUTE)?;
        assert!(is_pending(&mut waiter));
        testing.advance(MINUTE)?;
        assert!(is_pending(&mut waiter));
        testing.release("a")?;
        let hold = waiter.await?;
        testing.release("a")?;
        assert_eq!(testing.hold("a").unwrap_err().code(), "INVALID_ARGUMENT");
        hold.release().await?;
    }
    testing.hold("a")?;
    assert!(client.lock("a").status().await?.locked);
    assert_eq!(once.clone().wait(Duration::ZERO).run(run).await.unwrap_err().code(), "BUSY");
    let mut waiter = pin!(once.run(run));
    assert!(is_pending(&mut waiter));
    testing.advance(MINUTE)?;
    testing.release("a")?;
    waiter.await
}

#[tokio::test]
async fn advancing_ends_leases_waits_and_keep_but_not_a_renewed_hold() -> Result<(), Error> {
    let (client, other) = (Client::new("memory://advance")?, Client::new("memory://advance")?);
    let renewed = other.lock("renewed").acquire().await?;
    let leased = other.lock("leased").lease(20 * MINUTE).acquire().await?;
    let once = client.once("k").keep(20 * MINUTE);
    let is_replay = async || Ok::<_, Error>(once.run_detailed(async |_| Ok::<_, Error>(())).await?.replayed);
    let (impatient, patient) = (client.lock("renewed").wait(20 * MINUTE), client.lock("leased"));
    let (mut impatient, mut patient) = (pin!(impatient.acquire()), pin!(patient.acquire()));
    assert!(!is_replay().await? && is_pending(&mut impatient) && is_pending(&mut patient));

    client.testing()?.advance(15 * MINUTE)?;
    assert!(leased.held() && is_replay().await? && is_pending(&mut impatient) && is_pending(&mut patient));

    client.testing()?.advance(10 * MINUTE)?;
    assert_eq!(leased.check().unwrap_err().loss_reason(), Some(LossReason::Lease));
    assert_eq!(impatient.await.unwrap_err().code(), "BUSY");
    assert!(patient.await?.token() > leased.token());
    assert!(!is_replay().await? && renewed.held());
    assert!(client.lock("renewed").try_acquire().await?.is_none());
    assert_eq!((client.stats().lost, other.stats().lost), (0, 1));
    Ok(())
}

#[tokio::test]
async fn advancing_in_an_outage_loses_a_renewed_hold() -> Result<(), Error> {
    let client = Client::new("memory://advance in an outage")?;
    let (testing, hold) = (client.testing()?, client.lock("a").acquire().await?);
    testing.set_outage(true);
    testing.advance(MINUTE)?;
    assert_eq!(hold.check().unwrap_err().loss_reason(), Some(LossReason::Expired));
    testing.set_outage(false);
    assert_eq!(testing.advance(Duration::MAX).unwrap_err().code(), "INVALID_ARGUMENT");
    drop(hold);
    testing.advance(366 * 24 * 60 * MINUTE)?;
    client.lock("a").try_acquire().await?.unwrap().release().await
}

#[tokio::test]
async fn lock_all_stops_reading_names_at_the_limit() -> Result<(), Error> {
    let mut numbers = 0..10_000;
    let lock = Client::new("memory://")?.lock_all(numbers.by_ref().map(|number| number.to_string()));
    assert_eq!((lock.acquire().await.unwrap_err().code(), numbers.next()), ("INVALID_ARGUMENT", Some(1001)));
    Ok(())
}

#[test]
fn dropping_a_blocking_hold_leaves_its_owners_lock_held() -> Result<(), Error> {
    let cart = blocking::Client::new("memory://owner")?.lock("cart").owner("order").lease(MINUTE);
    let token = cart.acquire()?.token();
    assert_eq!(cart.resume()?.map(|hold| hold.token()), Some(token));
    cart.run(drop)?;
    assert!(cart.resume()?.is_none());
    Ok(())
}

#[test]
fn the_blocking_api_recovers_and_settles_an_unknown_outcome() -> Result<(), Error> {
    let client = blocking::Client::new("memory://recover")?;
    for key in ["found", "not done", "resolved", "forgotten"] {
        assert!(client.once(key).run(|_| Err::<u32, _>(Error::closed())).is_err());
    }
    assert!(client.resolve("resolved", &7)? && client.forget("forgotten")?);
    let look_up = |hold: blocking::Hold| {
        Ok(if hold.name() == "not done" { Recovered::NotDone } else { Recovered::Done(9) })
    };
    for (key, expected) in [("found", 9), ("not done", 2), ("resolved", 7), ("forgotten", 1)] {
        assert_eq!(client.once(key).recover(look_up).run(|hold| Ok::<_, Error>(hold.attempt()))?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_callback_that_panics_ends_its_hold() -> Result<(), Error> {
    let client = Client::new("memory://panic")?;
    let fail = async |_| Err::<u32, _>(Error::closed());
    let retrying = client.once("a").retry_on(|_: &Error| panic!("in retry_on"));
    let recovering = client.once("a").recover(async |_| panic!("in recover"));
    assert!(tokio::spawn(async move { retrying.run(fail).await }).await.is_err());
    assert!(tokio::spawn(async move { recovering.run(fail).await }).await.is_err());
    assert_eq!(client.once("a").run(fail).await.unwrap_err().code(), "OUTCOME_UNKNOWN");
    Ok(())
}
