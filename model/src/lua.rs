//! Runs scripts as Redis does. Scripts cannot keep state, so all the servers of a thread share one interpreter.

use std::cell::RefCell;
use std::rc::Rc;

use mlua::{Function, Lua, LuaOptions, MultiValue, StdLib};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::commands;
use crate::keyspace::Keyspace;
use crate::rules::Rules;
use crate::value::{Reply, Value};

const FORBID_GLOBALS: &str = "setmetatable(_G, {
  __index = function(_, name) error('Script attempted to access nonexistent global variable ' .. name, 2) end,
  __newindex = function() error('Attempt to modify a readonly table', 2) end,
})";

thread_local! {
    static INTERPRETER: RefCell<mlua::Result<Interpreter>> = RefCell::new(Interpreter::new());
}

struct Interpreter {
    lua: Lua,
    compiled: FxHashMap<&'static str, Function>,
    state: Rc<RefCell<State>>,
}

/// What a script's commands work on. The server lends the keys and the rules for the length of the script.
#[derive(Default)]
struct State {
    keyspace: Keyspace,
    rules: Rules,
    /// The error of the last command, if it failed.
    error: Option<String>,
}

impl State {
    fn swap(&mut self, keyspace: &mut Keyspace, rules: &mut Rules) {
        std::mem::swap(keyspace, &mut self.keyspace);
        std::mem::swap(rules, &mut self.rules);
    }
}

pub(crate) fn run(
    keyspace: &mut Keyspace,
    rules: &mut Rules,
    digest: &'static str,
    source: &str,
    keys: &[&str],
    arguments: &[&str],
) -> Reply {
    INTERPRETER.with_borrow_mut(|interpreter| {
        let interpreter = interpreter.as_mut().map_err(|error| format!("ERR cannot start Lua: {error}"))?;
        interpreter.state.borrow_mut().swap(keyspace, rules);
        let result = interpreter.run(digest, source, keys, arguments);
        let mut state = interpreter.state.borrow_mut();
        state.swap(keyspace, rules);
        // A script that a command has ended gives that command's error.
        let command_error = state.error.take();
        result.unwrap_or_else(|error| Err(command_error.unwrap_or_else(|| format!("ERR {error}"))))
    })
}

impl Interpreter {
    fn new() -> mlua::Result<Self> {
        let lua = Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH, LuaOptions::default())?;
        let state = Rc::new(RefCell::new(State::default()));
        let redis = lua.create_table()?;
        for (name, raises) in [("call", true), ("pcall", false)] {
            let state = state.clone();
            let function = lua.create_function(move |lua, arguments: MultiValue| {
                let state = &mut *state.borrow_mut();
                let is_cut = state.rules.is_cut();
                let reply =
                    if is_cut { Err("ERR the script was cut short".into()) } else { call(state, &arguments) };
                state.error = reply.as_ref().err().cloned();
                match reply {
                    Ok(value) => to_lua(lua, value),
                    Err(error) if raises || is_cut => Err(mlua::Error::runtime(error)),
                    Err(error) => lua.create_table_from([("err", error)]).map(mlua::Value::Table),
                }
            })?;
            redis.set(name, function)?;
        }
        let sha1hex = |_: &Lua, text: mlua::String| Ok(sha1_smol::Sha1::from(text.as_bytes()).hexdigest());
        redis.set("sha1hex", lua.create_function(sha1hex)?)?;
        lua.globals().set("redis", redis)?;
        lua.load(FORBID_GLOBALS).exec()?;
        Ok(Self { lua, compiled: FxHashMap::default(), state })
    }

    fn run(
        &mut self,
        digest: &'static str,
        source: &str,
        keys: &[&str],
        arguments: &[&str],
    ) -> mlua::Result<Reply> {
        if !self.compiled.contains_key(digest) {
            let chunk = self.lua.load(["local KEYS, ARGV = ...; ", source].concat());
            self.compiled.insert(digest, chunk.set_name("=user_script").into_function()?);
        }
        let keys = self.lua.create_sequence_from(keys.iter().copied())?;
        let arguments = self.lua.create_sequence_from(arguments.iter().copied())?;
        from_lua(self.compiled[digest].call((keys, arguments))?)
    }
}

fn call(state: &mut State, arguments: &MultiValue) -> Reply {
    let mut joined = String::with_capacity(192);
    let mut spans = SmallVec::<[_; 12]>::new();
    for argument in arguments {
        let start = joined.len();
        match argument {
            mlua::Value::String(word) => joined += &word.to_str().map_err(|error| format!("ERR {error}"))?,
            mlua::Value::Integer(number) => joined += itoa::Buffer::new().format(*number),
            mlua::Value::Number(number) => joined += &commands::spell(*number),
            _ => return Err("ERR Lua redis lib command arguments must be strings or integers".into()),
        }
        spans.push(start..joined.len());
    }
    let words: SmallVec<[&str; 12]> = spans.into_iter().map(|span| &joined[span]).collect();
    state.rules.run_in_script(&mut state.keyspace, &words)
}

fn to_lua(lua: &Lua, value: Value) -> mlua::Result<mlua::Value> {
    Ok(match value {
        Value::Nil => mlua::Value::Boolean(false),
        Value::Integer(number) => mlua::Value::Number(number as f64),
        Value::Text(text) => mlua::Value::String(lua.create_string(text)?),
        Value::Status(status) => mlua::Value::Table(lua.create_table_from([("ok", status)])?),
        Value::List(items) => {
            let items: mlua::Result<Vec<_>> = items.into_iter().map(|item| to_lua(lua, item)).collect();
            mlua::Value::Table(lua.create_sequence_from(items?)?)
        }
    })
}

fn from_lua(value: mlua::Value) -> mlua::Result<Reply> {
    Ok(Ok(match value {
        mlua::Value::String(text) => Value::Text(text.to_str()?.to_owned()),
        mlua::Value::Integer(number) => Value::Integer(number),
        mlua::Value::Number(number) => Value::Integer(number as i64),
        mlua::Value::Boolean(true) => Value::Integer(1),
        mlua::Value::Table(table) => {
            if let Some(error) = table.raw_get("err")? {
                return Ok(Err(error));
            }
            let items: mlua::Result<Vec<_>> = table.sequence_values().map(|item| from_lua(item?)).collect();
            return Ok(items?.into_iter().collect::<Result<_, _>>().map(Value::List));
        }
        _ => Value::Nil,
    }))
}
