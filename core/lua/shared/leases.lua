-- For the primitives with several holders, each with a lease of its own on the server's clock.
-- Takes: `primitive`; KEYS[2] = `leases`, with each holder's deadline; KEYS[3] = `holders`, with its
--        "<token> <want> <holder>".
-- Gives: the functions below, and `ttl_of`, `blocker`, `holder_of` and `clear` of `primitive`.
--
-- An id holds only while it has a field in the key. Its lease is written before that field and dropped after it, so
-- whatever a script that is cut short leaves undone is finished by `expire_holders` when the lease ends.
local leases_key, holders_key = KEYS[2], KEYS[3]

-- Gives the token, the want and the process.
local function details_of(id)
  local details = redis.call('HGET', holders_key, id)
  if details then return details:match('^(%S+) (%S+) (.*)$') end
end

local function keep_keys_for(ttl)
  keep_for(key, ttl)
  keep_for(leases_key, ttl)
  keep_for(holders_key, ttl)
end

local function set_lease(id, ttl)
  redis.call('ZADD', leases_key, digits(now + ttl), id)
  keep_keys_for(ttl)
end

-- The further arguments are the fields and values to set in the key.
local function add_holder(id, wanted, process, token, ttl, ...)
  redis.call('ZADD', leases_key, digits(now + ttl), id)
  redis.call('HSET', holders_key, id, token .. ' ' .. wanted .. ' ' .. process)
  redis.call('HSET', key, ...)
  keep_keys_for(ttl)
end

local function drop_lease(id)
  redis.call('HDEL', holders_key, id)
  redis.call('ZREM', leases_key, id)
end

-- Removes the holders whose lease has ended, and leases that outlived the key.
local function expire_holders(occupied)
  if not occupied then
    if redis.call('EXISTS', leases_key, holders_key) > 0 then redis.call('DEL', leases_key, holders_key) end
    return
  end
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', leases_key, '-inf', '(' .. digits(now))) do primitive.remove(id) end
end

function primitive.ttl_of(id)
  return (redis.call('ZSCORE', leases_key, id) or now) - now
end

function primitive.blocker()
  local key_left = redis.call('PTTL', key)
  local earliest = redis.call('ZRANGE', leases_key, 0, 0, 'WITHSCORES')
  return earliest[1] and math.min(earliest[2] - now, key_left) or key_left, earliest[1]
end

function primitive.holder_of(id)
  local _, _, process = details_of(id)
  return process
end

function primitive.clear()
  redis.call('DEL', key, leases_key, holders_key)
end

