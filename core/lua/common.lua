-- What every script with a queue shares: its arguments, the server's clock and tokens.
local key = KEYS[1]
local queue_key, deadlines_key, token_key = KEYS[#KEYS - 2], KEYS[#KEYS - 1], KEYS[#KEYS]
-- Each argument costs Redis time, so those that an uncontended lock has no use for share one.
-- `place` is how long the caller's place in the queue is to last, or 0 if it wants none.
local owner, holder = ARGV[1], ARGV[2]
local sharded, place, want, prefix = ARGV[3]:match('^(%d) (%d+) (%S+) (.*)$')
sharded, place = sharded == '1', tonumber(place)

local clock = redis.call('TIME')
local now_us = clock[1] * 1000000 + clock[2]
local now = math.floor(now_us / 1000)

-- Lua's own conversion keeps only 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

-- The record outlives the moment at which the clock passes the token, so forgetting it is safe.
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

local function keep_for(name, ttl)
  if redis.call('PTTL', name) < ttl then redis.call('PEXPIRE', name, digits(ttl)) end
end

-- A tombstone stops a request that arrives after its caller has gone.
local function bury(id, ttl)
  if ttl == 0 then return end
  redis.call('ZADD', deadlines_key, digits(now + ttl), '!' .. id)
  keep_for(deadlines_key, ttl)
end

local function is_buried(id)
  return redis.call('ZSCORE', deadlines_key, '!' .. id)
end

