//! Drives the Rust API for the tests. `../README.md` has the protocol.
//!
//! A hold belongs to one task, so every request that concerns it goes to that task's mailbox.

mod churn;
mod convert;
mod election;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};
use tokio::task::{LocalSet, spawn_local};
use watchlock::{Client, Error, Hold, Lock, Recovered};

use convert::{Failure, emit, seconds, text, unix_time};

type Outcome = Result<Value, Failure>;
type Mailbox = mpsc::UnboundedReceiver<Value>;

/// What a `once` body returns.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Returned {
    Json(Value),
    Numbers(Vec<f64>),
    #[serde(skip)]
    NotJson,
}

#[derive(Default)]
struct State {
    clients: HashMap<u64, Client>,
    mailboxes: HashMap<u64, mpsc::UnboundedSender<Value>>,
    cancellations: HashMap<u64, Rc<Notify>>,
    cancelled: HashSet<u64>,
}

#[derive(Clone, Default)]
struct Worker(Rc<RefCell<State>>);

fn id(request: &Value) -> u64 {
    request["id"].as_u64().unwrap_or_default()
}

impl Worker {
    fn dispatch(&self, request: Value) {
        let mut state = self.0.borrow_mut();
        if let Some(call) = request["call"].as_u64() {
            state.cancelled.insert(call);
            state.cancellations.get(&call).inspect(|cancellation| cancellation.notify_one());
            return;
        }
        state.cancellations.entry(id(&request)).or_default();
        let addressee = ["scope", "within", "hold"].iter().find_map(|key| request[key].as_u64());
        let mailbox = addressee.filter(|_| request["op"] != "churn").and_then(|to| state.mailboxes.get(&to));
        match mailbox {
            Some(mailbox) if !mailbox.is_closed() => _ = mailbox.send(request),
            _ if request["op"] == "leave" => {}
            _ => self.spawn(request, None),
        }
    }

    fn spawn(&self, request: Value, lock: Option<Lock>) {
        let worker = self.clone();
        spawn_local(async move { worker.answer(&request, worker.perform(&request, lock)).await });
    }

    /// Reports the outcome of `work`, which is dropped if the request is cancelled.
    async fn answer(&self, request: &Value, work: impl Future<Output = Outcome>) {
        let cancellation = self.0.borrow_mut().cancellations.entry(id(request)).or_default().clone();
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = cancellation.notified(), if request["op"] != "churn" => Err(Failure::Other("CANCELLED")),
        };
        self.0.borrow_mut().cancellations.remove(&id(request));
        match outcome {
            Ok(value) => emit(id(request), json!({ "ok": value })),
            Err(failure) => emit(id(request), json!({ "error": failure.describe() })),
        }
    }

    async fn perform(&self, request: &Value, lock: Option<Lock>) -> Outcome {
        if let Some(delay) = seconds(&request["delay"]) {
            tokio::time::sleep(delay).await;
        }
        let lock = || lock.clone().unwrap_or_else(|| self.lock(request));
        let client = || self.client(request);
        Ok(match text(&request["op"]) {
            "hello" => Value::Null,
            "reset" => {
                let clients = std::mem::take(&mut self.0.borrow_mut().clients);
                self.0.borrow_mut().mailboxes.clear();
                for client in clients.into_values() {
                    client.close_with_grace(Duration::ZERO).await;
                }
                Value::Null
            }
            "connect" => {
                self.0.borrow_mut().clients.insert(id(request), convert::client(request)?);
                Value::Null
            }
            "ping" => client().ping().await?.into(),
            "stats" => Value::from_iter(client().stats().entries()),
            "close" => {
                match seconds(&request["grace"]) {
                    Some(grace) => client().close_with_grace(grace).await,
                    None => client().close().await,
                }
                Value::Null
            }
            "acquire" => {
                let (lock, stall) = (lock(), async { seconds(&request["stall"]).map(std::thread::sleep) });
                self.keep(request, tokio::join!(biased; lock.acquire(), stall).0?)
            }
            "try_acquire" => lock().try_acquire().await?.map(|hold| self.keep(request, hold)).into(),
            "resume" => lock().resume().await?.map(|hold| self.keep(request, hold)).into(),
            "run" if request["if_free"] == true => {
                json!(lock().run_if_free(async |hold| self.obey(request, &hold).await).await?.transpose()?)
            }
            "current_hold" => {
                let name = request["name"].as_str();
                let hold =
                    name.map_or_else(|| client().current_hold(), |name| client().current_hold_of(name));
                hold.map(|hold| hold.token()).into()
            }
            "leader" | "campaign" | "watch" => election::perform(&client(), request).await?,
            "run" => json!(lock().try_run(async |hold| self.obey(request, &hold).await).await?),
            "once" => json!(self.once(request).await?),
            "resolve" => {
                let (key, options) = (text(&request["key"]), convert::settle_options(request));
                client().resolve_with(key, &request["value"], options).await?.into()
            }
            "forget" => {
                client().forget_with(text(&request["key"]), convert::settle_options(request)).await?.into()
            }
            "status" => json!(lock().status().await?),
            "once_status" => json!(client().once_status(text(&request["key"])).await?),
            "list" => json!(client().list(text(&request["pattern"])).await?),
            "force_release" if request["foreign"] == true => {
                let options = watchlock::ForceOptions { foreign: true, ..Default::default() };
                lock().force_release_with(options).await?.into()
            }
            "force_release" => lock().force_release(request["token"].as_u64()).await?.into(),
            "churn" => {
                churn::run(self, lock(), request).await;
                Value::Null
            }
            // Releasing consumed the hold, so nobody can take it for held.
            "held" => false.into(),
            _ => return Err(Failure::Other("UNEXPECTED")),
        })
    }

    async fn once(&self, request: &Value) -> Result<Returned, Failure> {
        let once = convert::once(&self.client(request), request);
        let body = async |hold: Hold| self.obey(request, &hold).await;
        let retry_on = request["options"]["retry_on"].as_bool();
        if request["recover"].is_null() && retry_on.is_none() {
            return once.run(body).await;
        }
        let once = once.retry_on(|_: &Failure| retry_on == Some(true));
        if request["recover"].is_null() {
            return once.run(body).await;
        }
        let look_up = async |hold: Hold| {
            Ok(match self.obey(&json!({ "id": id(request), "returns": request["recover"] }), &hold).await? {
                Returned::Json(Value::Null) => Recovered::Unknown,
                Returned::Json(found) if found == "NOT_DONE" => Recovered::NotDone,
                found => Recovered::Done(found),
            })
        };
        once.recover(look_up).run(body).await
    }

    fn client(&self, request: &Value) -> Client {
        self.0.borrow().clients[&request["client"].as_u64().expect("a client id")].clone()
    }

    fn lock(&self, request: &Value) -> Lock {
        convert::lock(&self.client(&request["lock"]), &request["lock"])
    }

    fn is_cancelled(&self, request: &Value) -> bool {
        self.0.borrow().cancelled.contains(&id(request))
    }

    fn open_mailbox(&self, request: &Value) -> Mailbox {
        let (sender, mailbox) = mpsc::unbounded_channel();
        self.0.borrow_mut().mailboxes.insert(id(request), sender);
        mailbox
    }

    /// Gives a bare hold to a task of its own.
    fn keep(&self, request: &Value, hold: Hold) -> Value {
        let (worker, facts) = (self.clone(), convert::hold(&hold));
        let (hold_id, mailbox) = (id(request), self.open_mailbox(request));
        spawn_local(async move {
            let Some(last) = worker.serve(hold_id, &hold, mailbox).await else { return };
            let end = async {
                match text(&last["op"]) {
                    "release" => hold.release().await?,
                    _ => drop(hold),
                }
                Ok(Value::Null)
            };
            worker.answer(&last, end).await;
        });
        facts
    }

    /// The body of a scope.
    async fn obey(&self, request: &Value, hold: &Hold) -> Result<Returned, Failure> {
        let mailbox = self.open_mailbox(request);
        emit(id(request), json!({ "note": "entered", "hold": convert::hold(hold) }));
        if let Some(value) = request["returns"].get(0) {
            return Ok(Returned::Json(value.clone()));
        }
        match self.serve(id(request), hold, mailbox).await.unwrap_or_default() {
            leave if leave["fail"] == true => Err(Failure::Other("BODY")),
            leave if leave["not_json"] == true => Ok(Returned::NotJson),
            leave if leave["number"].is_string() => {
                Ok(Returned::Numbers(vec![text(&leave["number"]).parse().expect("a number")]))
            }
            leave => Ok(Returned::Json(leave["value"].clone())),
        }
    }

    /// Serves the requests that concern a hold, and returns the one that ends it.
    async fn serve(&self, hold_id: u64, hold: &Hold, mut mailbox: Mailbox) -> Option<Value> {
        let mut is_lost = false;
        loop {
            let order = tokio::select! {
                biased;
                error = hold.lost(), if !is_lost => {
                    is_lost = true;
                    if error.loss_reason() != Some(watchlock::LossReason::Released) {
                        emit(hold_id, json!({ "note": "lost", "at": unix_time() }));
                    }
                    continue;
                }
                order = mailbox.recv() => order?,
            };
            if ["release", "drop", "leave"].contains(&text(&order["op"])) && order["stays"] != true {
                mailbox.close();
                while let Ok(too_late) = mailbox.try_recv() {
                    self.dispatch(too_late);
                }
                return Some(order);
            } else if order["within"].is_u64() || order["spawn"] == true {
                let lock = self.lock(&order).within(hold);
                self.spawn(order, Some(lock));
            } else if order["scope"].is_u64() {
                Box::pin(self.answer(&order, self.perform(&order, None))).await;
            } else {
                self.answer(&order, async { Ok(self.ask(&order, hold).await?) }).await;
            }
        }
    }

    async fn ask(&self, order: &Value, hold: &Hold) -> Result<Value, Error> {
        Ok(match text(&order["op"]) {
            "check" => hold.check()?.into(),
            "release" => hold.clone().release().await?.into(),
            "reenter" => self.keep(order, hold.reenter().await?),
            "extend" => hold.extend(seconds(&order["seconds"]).expect("seconds")).await?.into(),
            "detach" => hold.detach(seconds(&order["keep"])).await?.into(),
            "block" => {
                emit(id(order), json!({ "note": "blocking" }));
                std::thread::sleep(seconds(&order["seconds"]).expect("seconds"));
                hold.held().into()
            }
            _ => hold.held().into(),
        })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let (sender, mut requests) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            _ = sender.send(serde_json::from_str(&line).expect("a JSON request"));
        }
        std::process::exit(0);
    });
    let worker = Worker::default();
    let serve = async {
        while let Some(request) = requests.recv().await {
            worker.dispatch(request);
        }
    };
    LocalSet::new().run_until(serve).await;
}
