-- For primitives with several holders, each with a lease of its own on the server's clock.
-- `leases` maps a holder to its deadline, and `holders` to "<token> <want> <pid> <host>".
local leases_key, holders_key = KEYS[2], KEYS[3]

local function details_of(id)
  local details = redis.call('HGET', holders_key, id)
  if details then return details:match('^(%S+) (%S+) (.*)$') end
end

local function set_lease(id, ttl)
  redis.call('ZADD', leases_key, digits(now + ttl), id)
  keep_for(key, ttl)
  keep_for(leases_key, ttl)
  keep_for(holders_key, ttl)
end

local function drop_lease(id)
  redis.call('ZREM', leases_key, id)
  redis.call('HDEL', holders_key, id)
end

local function lease_left(rank)
  local lease = redis.call('ZRANGE', leases_key, rank, rank, 'WITHSCORES')
  if lease[1] then return lease[2] - now, lease[1] end
end

-- Removes the holders whose lease has ended, and leases that outlived the key.
local function expire_holders(occupied)
  if not occupied then
    if redis.call('EXISTS', leases_key, holders_key) > 0 then redis.call('DEL', leases_key, holders_key) end
    return
  end
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', leases_key, '-inf', '(' .. digits(now))) do
    local _, side = details_of(id)
    kind.remove(id, side)
  end
end

function kind.ttl_of(id)
  return (redis.call('ZSCORE', leases_key, id) or now) - now
end

function kind.blocker()
  local key_left = redis.call('PTTL', key)
  local left, id = lease_left(0)
  return left and math.min(left, key_left) or key_left, id
end

function kind.clear()
  redis.call('DEL', key, leases_key, holders_key)
end

