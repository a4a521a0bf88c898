//! The client's own thread: its timers, dialling, and reading the connections that no caller reads.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{LocalSet, spawn_local};
use watchlock_core::router::{Address, ConnectionId};
use watchlock_core::{Command, Failure, Instant, OpenClients, Transport};

use crate::connection::Connection;
use crate::dial::Stream;
use crate::driver::{self, Order};
use crate::mailbox::{Message, Nobody};
use crate::output::{Socket, is_passing};
use crate::shared::Shared;

/// Timers stand still during a suspend, so the clock that does not is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const FULL_SOCKET_RETRY: Duration = Duration::from_millis(1);

static OPEN_CLIENTS: OpenClients = OpenClients::new();

pub(super) fn spawn(shared: Arc<Shared>) -> Result<mpsc::UnboundedSender<Order>, String> {
    let describe = |error| format!("cannot start the watchdog thread: {error}");
    let (sender, orders) = mpsc::unbounded_channel();
    let (started, outcome) = std::sync::mpsc::channel();
    let thread = std::thread::Builder::new().name("watchlock".into()).spawn(move || {
        match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                _ = started.send(Ok(()));
                LocalSet::new().block_on(&runtime, run(shared, orders));
                // A name lookup cannot be interrupted, and is not worth waiting for.
                runtime.shutdown_background();
            }
            Err(error) => _ = started.send(Err(error)),
        }
    });
    thread.and_then(|_| outcome.recv().map_err(std::io::Error::other)?).map_err(describe)?;
    Ok(sender)
}

async fn run(shared: Arc<Shared>, mut orders: mpsc::UnboundedReceiver<Order>) {
    if let Some(warning) = OPEN_CLIENTS.add(std::process::id()) {
        shared.with_engine(|engine| engine.transport().report(warning));
    }
    #[cfg(feature = "memory")]
    let memory = crate::memory::Memory::of(&shared);
    spawn_local(refresh_credentials(shared.clone()));
    let (mut batch, mut is_orphaned) = (Vec::new(), false);
    let take_turn = |is_orphaned: &mut bool| {
        // Kept to the end of the turn, so that a test which has the server never finds a timer half dealt with.
        #[cfg(feature = "memory")]
        let _server = memory.as_ref().map(|memory| {
            let mut server = memory.lock();
            if server.serve(&shared) {
                shared.order_if_running(Order::Look);
            }
            server
        });
        do_what_is_due(&shared, is_orphaned)
    };
    while let Some(sleep) = take_turn(&mut is_orphaned) {
        if sleep == Duration::MAX {
            orders.recv_many(&mut batch, 4096).await;
        } else if sleep.is_zero() {
            // A backlog of timers must not keep replies from being read.
            tokio::task::yield_now().await;
            batch.extend(std::iter::from_fn(|| orders.try_recv().ok()));
        } else {
            _ = tokio::time::timeout(sleep, orders.recv_many(&mut batch, 4096)).await;
        }
        for order in batch.drain(..) {
            match order {
                Order::Look => {}
                Order::CloseWhenUnused => is_orphaned = true,
                Order::RefreshLogin => shared.rotation.iter().for_each(|rotation| rotation.hasten()),
                #[cfg(feature = "memory")]
                Order::Connect(..) if memory.is_some() => {}
                Order::Connect(id, address, unwatched) => {
                    let shared = shared.clone();
                    spawn_local(async move {
                        tokio::select! {
                            biased;
                            _ = unwatched => {}
                            () = serve(&shared, id, address) => {}
                        }
                    });
                }
            }
        }
    }
    OPEN_CLIENTS.remove();
}

/// Says how long to sleep, unless the client has closed.
fn do_what_is_due(shared: &Arc<Shared>, is_orphaned: &mut bool) -> Option<Duration> {
    let was_orphaned = *is_orphaned;
    let act = |engine: &mut driver::Engine| {
        driver::ring_if_due(engine);
        engine.driver().unblock();
        if *is_orphaned && engine.is_unused() {
            *is_orphaned = false;
            // Nothing is held, so the grace only serves results that are still being stored.
            engine.start(Command::Close(Duration::MAX), Arc::new(Nobody));
        }
    };
    shared.with_engine_as(None, act, |engine, ()| {
        engine.driver().read_clock();
        let longest = if engine.driver().blocked.is_empty() { LONGEST_SLEEP } else { FULL_SOCKET_RETRY };
        let (alarm, now) = (engine.driver().alarm, engine.transport().now());
        let is_idle = alarm == Instant::NEVER && longest == LONGEST_SLEEP && !was_orphaned;
        (!engine.is_closed()).then(|| if is_idle { Duration::MAX } else { (alarm - now).min(longest) })
    })
}

/// Dials, and reads for as long as the connection is the watchdog's.
async fn serve(shared: &Arc<Shared>, id: ConnectionId, address: Address) {
    let (stream, tls) = match shared.dialler.dial(&address).await {
        Ok(Stream::Plain(stream)) => (stream, None),
        Ok(Stream::Tls(stream)) => crate::tls::Session::split_from(*stream),
        Err(failure) => return fail(shared, id, failure),
    };
    // Until the poller has seen this once, every write would seem to block.
    _ = stream.writable().await;
    let stream = Arc::new(stream);
    let connection = Connection::new(address, Socket::Watchdog(stream.clone()), tls);
    let is_watched = |engine: &mut driver::Engine, ()| engine.driver().is_watched(id);
    let mut goes_on = shared.with_engine_as(None, |engine| driver::open(engine, id, connection), is_watched);
    let mut buffer = vec![0; 16 * 1024];
    while goes_on {
        let read = stream.readable().await.and_then(|()| stream.try_read(&mut buffer));
        if !read.as_ref().is_err_and(is_passing) {
            let input = read.map(|length| &buffer[..length]);
            goes_on = shared.with_engine_as(None, |engine| driver::feed(engine, id, input), is_watched);
        }
        // One busy connection must not keep the timers and the others waiting.
        tokio::task::consume_budget().await;
    }
}

fn fail(shared: &Arc<Shared>, id: ConnectionId, failure: Failure) {
    shared.with_engine(|engine| engine.transport().on_closed(id, failure));
}

async fn refresh_credentials(shared: Arc<Shared>) {
    if let Some(rotation) = &shared.rotation {
        let ask = || shared.with_engine(|engine| engine.driver().tell_observer(Message::CredentialsWanted));
        rotation.keep_fresh(ask).await;
    }
}
