//! The operations on an election.

use serde_json::{Value, json};
use watchlock::{Client, Election, Error, Hold, Leader};

use crate::convert::{Failure, emit, seconds, text, unix_time};
use crate::id;

fn election(client: &Client, request: &Value) -> Election {
    let options = &request["options"];
    let election = client.election(text(&request["name"])).value(options["value"].as_str().unwrap_or(""));
    let election = election.label(options["label"].as_str().unwrap_or(""));
    match seconds(&options["watchdog_timeout"]) {
        Some(timeout) => election.watchdog_timeout(timeout),
        None => election,
    }
}

fn describe(leader: Option<Leader>) -> Value {
    json!(leader)
}

pub async fn perform(client: &Client, request: &Value) -> Result<Value, Failure> {
    let election = election(client, request);
    match text(&request["op"]) {
        "leader" => Ok(describe(election.leader().await?)),
        "campaign" => election.run(|hold| lead(request, hold)).await?.unwrap_or(Ok(Value::Null)),
        _ => {
            let mut watch = election.watch();
            loop {
                match watch.changed().await {
                    Err(Error::Closed(_)) => return Ok(Value::Null),
                    leader => emit(id(request), json!({ "note": "leader", "leader": describe(leader?) })),
                }
                tokio::time::sleep(seconds(&request["pause"]).unwrap_or_default()).await;
            }
        }
    }
}

/// Notes the end of a term, even if its future is dropped.
struct Term(u64);

impl Drop for Term {
    fn drop(&mut self) {
        emit(self.0, json!({ "note": "stopped", "at": unix_time() }));
    }
}

async fn lead(request: &Value, hold: Hold) -> Result<Value, Failure> {
    emit(id(request), json!({ "note": "leading", "token": hold.token(), "at": unix_time() }));
    let _term = Term(id(request));
    if request["fail"] == true {
        return Err(Failure::Other("BODY"));
    }
    if let Some(value) = request["returns"].get(0) {
        return Ok(value.clone());
    }
    hold.lost().await;
    tokio::time::sleep(seconds(&request["linger"]).unwrap_or_default()).await;
    Ok("stopped".into())
}
