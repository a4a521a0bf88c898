//! The commands, in the forms in which the scripts use them.

use crate::glob;
use crate::keyspace::{Data, Hash, Keyspace};
use crate::sorted_set::{SortedSet, parse_score};
use crate::value::{Message, Reply, Value};

pub(crate) fn run(keyspace: &mut Keyspace, command: &[&str]) -> Reply {
    match *command {
        [name, key, ref rest @ ..] if name.starts_with('H') => on_hash(keyspace, name, key, rest),
        [name, key, ref rest @ ..] if name.starts_with('Z') => on_sorted_set(keyspace, name, key, rest),
        ["TIME"] => {
            let parts = [keyspace.now_micros / 1_000_000, keyspace.now_micros % 1_000_000];
            Ok(Value::List(parts.map(|part| text(itoa::Buffer::new().format(part))).into()))
        }
        ["GET", key] => Ok(keyspace.text(key)?.map_or(Value::Nil, |value| text(value))),
        ["SET", key, value, ref options @ ..] => set(keyspace, key, value, options),
        ["DEL", ref keys @ ..] => Ok(count(keys.iter().filter(|key| keyspace.remove(key)).count())),
        ["EXISTS", ref keys @ ..] => {
            Ok(count(keys.iter().filter(|key| keyspace.entry(key).is_some()).count()))
        }
        ["TYPE", key] => Ok(Value::Status(match keyspace.entry(key).map(|entry| &entry.data) {
            None => "none",
            Some(Data::Text(_)) => "string",
            Some(Data::Hash(_)) => "hash",
            Some(Data::SortedSet(_)) => "zset",
        })),
        // One page has every key.
        ["SCAN", "0", "MATCH", pattern, "COUNT", _, "TYPE", "hash"] => {
            let mut keys = keyspace.names();
            keys.retain(|key| glob::matches(pattern, key) && keyspace.hash(key).is_ok());
            Ok(Value::List(vec![text("0"), Value::List(keys.into_iter().map(Value::Text).collect())]))
        }
        ["PTTL", key] => {
            let now = keyspace.now_millis();
            let left = keyspace.entry(key).map(|entry| entry.expires_at.map_or(-1, |last| last - now));
            Ok(Value::Integer(left.unwrap_or(-2)))
        }
        ["PEXPIRE", key, ttl] => {
            let (ttl, now) = (integer(ttl)?, keyspace.now_millis());
            let entry = keyspace.entry(key).map(|entry| entry.expires_at = Some(now.saturating_add(ttl)));
            if ttl <= 0 {
                keyspace.remove(key);
            }
            Ok(count(entry.is_some().into()))
        }
        ["PUBLISH", channel, payload] => {
            keyspace.published.push(Message { channel: channel.into(), payload: payload.into() });
            Ok(count(keyspace.listeners.get(channel).copied().unwrap_or(0)))
        }
        ["PUBSUB", ..] => Err("ERR the model does not know who listens".into()),
        // The model is not a Cluster, so nobody listens this way.
        ["SPUBLISH", _, _] => Ok(count(0)),
        _ => Err(unknown(command.first().unwrap_or(&""))),
    }
}

/// The keys among a command's words.
pub(crate) fn keys_of<'a>(command: &'a [&'a str]) -> &'a [&'a str] {
    match command {
        [] | [_] | ["PUBLISH" | "SPUBLISH" | "PUBSUB" | "SCAN", ..] => &[],
        ["DEL" | "EXISTS", keys @ ..] => keys,
        _ => &command[1..2],
    }
}

const WRITES: [&str; 4] = ["SET", "HSET", "HINCRBY", "ZADD"];
const WRITES_THAT_MAY_DO_NOTHING: [&str; 5] = ["DEL", "PEXPIRE", "HDEL", "ZREM", "ZREMRANGEBYSCORE"];

/// Whether a replica would refuse a command, as it does even one that finds nothing to change.
pub(crate) fn is_write(command: &[&str]) -> bool {
    command.first().is_some_and(|name| WRITES.contains(name) || WRITES_THAT_MAY_DO_NOTHING.contains(name))
}

/// Whether a write that gave this reply goes to the replicas. One that found nothing to change does not.
pub(crate) fn is_replicated(command: &[&str], reply: &Value) -> bool {
    *reply != Value::Integer(0) || command.first().is_some_and(|name| WRITES.contains(name))
}

fn set(keyspace: &mut Keyspace, key: &str, value: &str, options: &[&str]) -> Reply {
    let (ttl, gets) = match *options {
        [] => (None, false),
        ["PX", ttl] => (Some(integer(ttl)?), false),
        ["PX", ttl, "GET"] => (Some(integer(ttl)?), true),
        _ => return Err(unknown("SET")),
    };
    if ttl.is_some_and(|ttl| ttl <= 0) {
        return Err("ERR invalid expire time in 'set' command".into());
    }
    let reply = if gets { run(keyspace, &["GET", key])? } else { Value::Status("OK") };
    let expires_at = ttl.map(|ttl| keyspace.now_millis().saturating_add(ttl));
    keyspace.insert(key, Data::Text(value.into()), expires_at);
    Ok(reply)
}

fn on_hash(keyspace: &mut Keyspace, name: &str, key: &str, arguments: &[&str]) -> Reply {
    let mut fresh = Hash::new();
    let hash = keyspace.hash(key)?.unwrap_or(&mut fresh);
    let value_of = |hash: &Hash, field| get(hash, field).map_or(Value::Nil, text);
    let reply = match (name, arguments) {
        ("HGET", [field]) => value_of(hash, field),
        ("HMGET", fields) => Value::List(fields.iter().map(|field| value_of(hash, field)).collect()),
        ("HEXISTS", [field]) => count(get(hash, field).is_some().into()),
        ("HLEN", []) => count(hash.len()),
        ("HGETALL", []) => {
            Value::List(hash.iter().flat_map(|(field, value)| [text(field), text(value)]).collect())
        }
        // The first fields are as good a choice as any, and keep a run repeatable.
        ("HRANDFIELD", [limit]) => {
            Value::List(hash.iter().take(integer(limit)? as usize).map(|(field, _)| text(field)).collect())
        }
        ("HSET", pairs) if pairs.len() % 2 == 0 => {
            count(pairs.chunks(2).filter(|pair| put(hash, pair[0], pair[1])).count())
        }
        ("HINCRBY", [field, step]) => {
            let sum = get(hash, field).map_or(Ok(0), integer)?.checked_add(integer(step)?);
            let sum = sum.ok_or("ERR increment or decrement would overflow")?;
            put(hash, field, itoa::Buffer::new().format(sum));
            Value::Integer(sum)
        }
        ("HDEL", fields) => {
            let before = hash.len();
            hash.retain(|(field, _)| !fields.contains(&field.as_str()));
            count(before - hash.len())
        }
        _ => return Err(unknown(name)),
    };
    if !fresh.is_empty() {
        keyspace.insert(key, Data::Hash(fresh), None);
    }
    Ok(reply)
}

fn get<'a>(hash: &'a Hash, field: &str) -> Option<&'a str> {
    hash.iter().find(|(other, _)| other == field).map(|(_, value)| value.as_str())
}

/// Says whether the field is new.
fn put(hash: &mut Hash, field: &str, value: &str) -> bool {
    if let Some((_, old)) = hash.iter_mut().find(|(other, _)| other == field) {
        value.clone_into(old);
        return false;
    }
    hash.push((field.into(), value.into()));
    true
}

fn on_sorted_set(keyspace: &mut Keyspace, name: &str, key: &str, arguments: &[&str]) -> Reply {
    let mut fresh = SortedSet::default();
    let set = keyspace.sorted_set(key)?.unwrap_or(&mut fresh);
    let names = |members: &[(f64, String)]| Value::List(members.iter().map(|(_, name)| text(name)).collect());
    let reply = match (name, arguments) {
        ("ZCARD", []) => count(set.members().len()),
        ("ZSCORE", [member]) => set.score(member).map_or(Value::Nil, score),
        ("ZRANGE", [start, stop]) => names(&set.members()[set.ranks(integer(start)?, integer(stop)?)]),
        ("ZRANGE", [start, stop, "WITHSCORES"]) => {
            let members = &set.members()[set.ranks(integer(start)?, integer(stop)?)];
            Value::List(members.iter().flat_map(|(value, name)| [text(name), score(*value)]).collect())
        }
        ("ZRANGEBYSCORE", [min, max]) => names(&set.members()[set.ranks_by_score(min, max)?]),
        ("ZREMRANGEBYSCORE", [min, max]) => count(set.remove_ranks(set.ranks_by_score(min, max)?)),
        ("ZREM", members) => count(members.iter().filter(|member| set.remove(member)).count()),
        ("ZADD", pairs) if pairs.len() % 2 == 0 => {
            let mut added = 0;
            for pair in pairs.chunks(2) {
                added += usize::from(set.add(parse_score(pair[0])?, pair[1]));
            }
            count(added)
        }
        _ => return Err(unknown(name)),
    };
    if !fresh.members().is_empty() {
        keyspace.insert(key, Data::SortedSet(fresh), None);
    }
    Ok(reply)
}

fn text(value: &str) -> Value {
    Value::Text(value.into())
}

fn count(number: usize) -> Value {
    Value::Integer(number as i64)
}

fn score(value: f64) -> Value {
    Value::Text(spell(value))
}

/// A number as Redis writes it: a whole one in full.
pub(crate) fn spell(number: f64) -> String {
    let whole = number as i64;
    if whole as f64 == number { itoa::Buffer::new().format(whole).into() } else { number.to_string() }
}

/// Redis takes only the one spelling of each integer, so not `+1`, `01` or `-0`.
fn integer(word: &str) -> Result<i64, String> {
    let number = word.parse().ok().filter(|number: &i64| itoa::Buffer::new().format(*number) == word);
    number.ok_or_else(|| "ERR value is not an integer or out of range".into())
}

fn unknown(name: &str) -> String {
    format!("ERR unknown command {name:?}, or a form of it that the model lacks")
}
