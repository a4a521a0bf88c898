-- For the short paths, which serve a name that nobody else wants in as few commands as can be. Lua makes a function
-- anew on every run, which would add a seventh to their time, so they include the steps under `short/` instead.
-- Gives: `call`, `try`, and `clock` for `short/token`.
local KEYS, ARGV, call, try, clock = KEYS, ARGV, redis.call, redis.pcall, nil

