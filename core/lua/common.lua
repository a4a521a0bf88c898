-- The arguments, the server's clock, tokens and marks, for the scripts that may grant or read a queue.
-- Takes: KEYS = the key, ..., queue, deadlines, token record; a renewal declares and uses none of the last three.
--        ARGV = owner id, the holder, "<flags> <place> <want> <prefix>", ...
-- Gives: those by name, `now` in ms, `now_us`, and the functions below.
--
-- Redis never rolls a script back, and it aborts one that touches a missing key while the slot migrates. So in every
-- fragment, each write has to leave a state that the next call can go on from.
local key = KEYS[1]
local queue_key, deadlines_key, token_key = KEYS[#KEYS - 2], KEYS[#KEYS - 1], KEYS[#KEYS]
-- Each argument costs Redis time, so those that an uncontended lock has no use for share one.
-- `flags` is 0, or on a Cluster 4, or 1 if every release is to be broadcast there. `once/record` has more.
-- `place` is how many ms the caller's place in the queue is to last, or 0 if it will not wait.
-- `want` is what it asks for: 'lock', 'read', 'write', "<count>/<permits>", or the fingerprint of a `once`.
-- `holder` is "<pid> <host>", perhaps with a label on a second line.
local owner, holder = ARGV[1], ARGV[2]
local flags, place, want, prefix = ARGV[3]:match('^(%d) (%d+) (%S+) (.*)$')
place = tonumber(place)

local clock = redis.call('TIME')
local now_us = clock[1] * 1000000 + clock[2]
local now = math.floor(now_us / 1000)

-- A whole number as text. Lua's own conversion keeps only 14 digits, and a token has 16.
local function digits(number)
  return string.format('%.0f', number)
end

-- The record lasts until a minute after the clock has passed the token. From then on the clock alone gives a larger one.
local function remember_token(token)
  redis.call('SET', token_key, digits(token), 'PX', digits(60000 + math.max(0, (token - now_us) / 1000)))
end

local function last_token()
  return tonumber(redis.call('GET', token_key)) or 0
end

local function next_token()
  local token = math.max(last_token() + 1, now_us)
  remember_token(token)
  return digits(token)
end

-- Makes a key last at least `ttl` ms more.
local function keep_for(name, ttl)
  if redis.call('PTTL', name) < ttl then redis.call('PEXPIRE', name, digits(ttl)) end
end

-- A mark is a note for later scripts, kept in `deadlines` for `ttl` ms. One that is named after an owner is its
-- tombstone: it stops an acquire that arrives after its caller has gone.
local function bury(name, ttl)
  if ttl == 0 then return end
  redis.call('ZADD', deadlines_key, digits(now + ttl), '!' .. name)
  keep_for(deadlines_key, ttl)
end

local function is_buried(name)
  return redis.call('ZSCORE', deadlines_key, '!' .. name)
end

