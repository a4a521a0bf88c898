//! Keeps the model honest: the calls of many simulated runs go, in real time, to a real Redis and to the model.
//!
//! Redis 7.2 and later stop the clock during a script. So each call also returns the time at which it ran and what
//! its keys then hold, the model is given that time, and the two have to agree to the millisecond.

use std::collections::{BTreeSet, HashMap};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use watchlock_model::{Server, Value};
use watchlock_simulation::{Call, Layer, replay};

const SEEDS: u64 = 400;
const LENGTH: Duration = Duration::from_secs(5);

/// Follows a script that has been made the function `script`. Errors are compared by their kind.
const REPORT: &str = "
local has_run, reply = pcall(script)
if not has_run then reply = 'error ' .. tostring(tostring(type(reply) == 'table' and reply.err or reply):match('WRONGTYPE')) end
local report = { redis.call('TIME'), reply }
for _, key in ipairs(KEYS) do
  local held_type, content = redis.call('TYPE', key).ok, false
  if held_type == 'string' then content = redis.call('GET', key) end
  if held_type == 'zset' then content = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES') end
  if held_type == 'hash' then
    local flat = redis.call('HGETALL', key)
    content = {}
    for i = 1, #flat, 2 do content[#content + 1] = flat[i] .. '=' .. flat[i + 1] end
    table.sort(content)
  end
  report[#report + 1] = { key, held_type, redis.call('PTTL', key), content }
end
return report";

const COMMAND: &str =
    "local reply = redis.call(unpack(ARGV)); return type(reply) == 'table' and reply.ok or reply";

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

struct Pair {
    real: redis::Connection,
    model: Server,
    /// The text that is sent for each script.
    wrapped: HashMap<&'static str, &'static str>,
    _process: Process,
}

impl Pair {
    fn start() -> Self {
        let installed = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.tools/bin/redis-server");
        let program = std::env::var("REDIS_SERVER").unwrap_or(installed.into());
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new(&program);
        command
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .args(["--enable-debug-command", "local"])
            .stdout(Stdio::null());
        let process =
            Process(command.spawn().unwrap_or_else(|error| panic!("{program}: {error}; run make setup")));

        let client = redis::Client::open(format!("redis://127.0.0.1:{port}")).unwrap();
        let connect =
            |_| client.get_connection().inspect_err(|_| std::thread::sleep(Duration::from_millis(20))).ok();
        let mut real = (0..1000).find_map(connect).expect("the server did not start");
        let version: u32 =
            redis::cmd("EVAL").arg("return redis.REDIS_VERSION_NUM or 0").arg(0).query(&mut real).unwrap();
        assert!(version >= 0x07_02_00, "this test needs Redis 7.2 or later");
        // A command finds a key during its last millisecond, but Redis 8's background sweep may delete it within that
        // millisecond. No model can tell when the sweep runs, and a holder's margin of 2 ms or more covers it.
        redis::cmd("DEBUG").arg("SET-ACTIVE-EXPIRE").arg(0).exec(&mut real).unwrap();
        Self { real, model: Server::default(), wrapped: HashMap::new(), _process: process }
    }

    fn eval_real(&mut self, source: &str, key_count: usize, words: &[&str]) -> (u64, Vec<Value>) {
        let reply =
            convert(redis::cmd("EVAL").arg(source).arg(key_count).arg(words).query(&mut self.real).unwrap());
        let Value::List(report) = reply else { panic!("{reply:?}") };
        let Value::List(time) = &report[0] else { panic!("{report:?}") };
        let number =
            |part: &Value| if let Value::Text(text) = part { text.parse::<u64>().unwrap() } else { 0 };
        (number(&time[0]) * 1_000_000 + number(&time[1]), report)
    }

    /// Runs a script on both, and gives its reply.
    fn compare(&mut self, name: &'static str, source: &str, key_count: usize, words: &[&str]) -> Value {
        let wrap = || &*format!("local function script()\n{source}\nend{REPORT}").leak();
        let wrapped = *self.wrapped.entry(name).or_insert_with(wrap);
        let (now, report) = self.eval_real(wrapped, key_count, words);
        self.model.load(name, wrapped);
        let modelled = self.model.eval(now, name, key_count, words.iter().copied());
        assert_eq!(modelled, Ok(Value::List(report.clone())), "{name} {words:?}");
        report[1].clone()
    }

    fn compare_command(&mut self, words: &[&str]) {
        self.compare("command", COMMAND, 1, &[&words[1..2], words].concat());
    }
}

fn convert(value: redis::Value) -> Value {
    match value {
        redis::Value::Nil => Value::Nil,
        redis::Value::Int(number) => Value::Integer(number),
        redis::Value::BulkString(bytes) => Value::Text(String::from_utf8(bytes).unwrap()),
        redis::Value::Array(items) => Value::List(items.into_iter().map(convert).collect()),
        other => panic!("{other:?}"),
    }
}

#[test]
fn replies_and_keys_match() {
    let mut calls: Vec<_> = (0..SEEDS).flat_map(|seed| replay(Layer::Engine, seed).1.calls).collect();
    calls.retain(|(at, _)| Duration::from_micros(*at) < LENGTH);
    calls.sort_by_key(|(at, _)| *at);

    let (mut pair, mut random) = (Pair::start(), fastrand::Rng::with_seed(1));
    let (mut scripts, mut replies, mut tokens) = (BTreeSet::new(), BTreeSet::new(), HashMap::new());
    let started = Instant::now();
    for (at, call) in &calls {
        std::thread::sleep(Duration::from_micros(*at).saturating_sub(started.elapsed()));
        let request = match call {
            Call::Script(request) => request,
            Call::Command(words) => {
                pair.compare_command(&words.iter().map(String::as_str).collect::<Vec<_>>());
                continue;
            }
        };
        let mut words: Vec<_> = request.words().collect();
        // A renewal has to name the token that this server gave, not the simulated one.
        let owner = [words[0], words.get(request.key_count()).unwrap_or(&"")].concat();
        let renewed = match request.script.name() {
            "lock renew" => request.key_count(),
            other => other.ends_with("renew").into(),
        };
        // Plain holds that share a lease have two arguments each, after that lease. Others have four.
        let (first, step) = if renewed > 1 && words.len() == renewed * 3 + 1 { (1, 2) } else { (0, 4) };
        for index in 0..renewed {
            let owner = [words[index], words[request.key_count() + first + index * step]].concat();
            let position = words.len() - (renewed - index) * step + 1;
            words[position] = tokens.get(&owner).copied().unwrap_or("");
        }
        // Now and then a key holds somebody else's data, so that errors are compared too.
        let key = words[random.usize(..request.key_count())];
        match random.u32(..400) {
            0 => pair.compare_command(&["SET", key, "foreign", "PX", "100"]),
            1 => pair.compare_command(&["ZADD", key, "1", "foreign"]),
            // Shaped like an owner, or the outcome would depend on which fields HRANDFIELD picks.
            2 => pair.compare_command(&["HSET", key, "f-0-0-0-0:1", "data"]),
            _ => {}
        }
        let script = request.script;
        let reply = pair.compare(script.name(), script.source(), request.key_count(), &words);
        scripts.insert(script.name());
        if let Value::Text(text) = reply {
            if let Some(rest) = text.strip_prefix("granted ") {
                tokens.insert(owner, &*rest.split(' ').take(1).collect::<String>().leak());
            }
            replies.extend(text.split(' ').next().map(str::to_owned));
        }
    }

    let listing = "local keys = redis.call('KEYS', '*'); return { redis.call('TIME'), keys }";
    let (now, report) = pair.eval_real(listing, 0, &[]);
    let Value::List(real_keys) = &report[1] else { panic!("{report:?}") };
    let keys = pair.model.keys(now);
    assert_eq!(keys.len(), real_keys.len());
    assert!(keys.into_iter().all(|key| real_keys.contains(&Value::Text(key))));

    println!("compared {} calls of {} scripts", calls.len(), scripts.len());
    assert_eq!(scripts.len(), 43, "some script was never run: {scripts:?}");
    for reply in ["granted", "refused", "handed", "held", "released", "gone", "other", "done", "error"] {
        assert!(replies.contains(reply), "no script replied {reply}");
    }
}
