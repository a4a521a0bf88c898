//! Runs scripts as Redis does. Scripts cannot keep state, so all the servers of a thread share one interpreter.

use std::cell::RefCell;
use std::rc::Rc;

use mlua::{Function, Lua, LuaOptions, MultiValue, StdLib};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::keyspace::Keyspace;
use crate::{Reply, Value, commands};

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
    /// Lent by the server for the length of a script.
    keyspace: Rc<RefCell<Keyspace>>,
}

pub(crate) fn run<'a>(
    keyspace: &mut Keyspace,
    digest: &'static str,
    source: &str,
    key_count: usize,
    words: impl Iterator<Item = &'a str>,
) -> Reply {
    INTERPRETER.with_borrow_mut(|interpreter| {
        let interpreter = interpreter.as_mut().map_err(|error| format!("ERR cannot start Lua: {error}"))?;
        std::mem::swap(keyspace, &mut interpreter.keyspace.borrow_mut());
        let result = interpreter.run(digest, source, key_count, words);
        std::mem::swap(keyspace, &mut interpreter.keyspace.borrow_mut());
        result.unwrap_or_else(|error| Err(format!("ERR {error}")))
    })
}

impl Interpreter {
    fn new() -> mlua::Result<Self> {
        let lua = Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH, LuaOptions::default())?;
        let keyspace = Rc::new(RefCell::new(Keyspace::default()));
        let redis = lua.create_table()?;
        for (name, raises) in [("call", true), ("pcall", false)] {
            let keyspace = keyspace.clone();
            let function = lua.create_function(move |lua, arguments: MultiValue| {
                match call(&mut keyspace.borrow_mut(), &arguments) {
                    Ok(value) => to_lua(lua, value),
                    Err(error) if raises => Err(mlua::Error::runtime(error)),
                    Err(error) => lua.create_table_from([("err", error)]).map(mlua::Value::Table),
                }
            })?;
            redis.set(name, function)?;
        }
        lua.globals().set("redis", redis)?;
        lua.load(FORBID_GLOBALS).exec()?;
        Ok(Self { lua, compiled: FxHashMap::default(), keyspace })
    }

    fn run<'a>(
        &mut self,
        digest: &'static str,
        source: &str,
        key_count: usize,
        mut words: impl Iterator<Item = &'a str>,
    ) -> mlua::Result<Reply> {
        if !self.compiled.contains_key(digest) {
            let chunk = self.lua.load(["local KEYS, ARGV = ...; ", source].concat());
            self.compiled.insert(digest, chunk.set_name("=user_script").into_function()?);
        }
        let keys = self.lua.create_sequence_from(words.by_ref().take(key_count))?;
        let arguments = self.lua.create_sequence_from(words)?;
        from_lua(self.compiled[digest].call((keys, arguments))?)
    }
}

fn call(keyspace: &mut Keyspace, arguments: &MultiValue) -> Reply {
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
    commands::run(keyspace, &words)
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
