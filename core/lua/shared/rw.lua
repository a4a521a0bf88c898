-- The read/write lock, in Redisson's layout: `mode`, "<owner>" for a reader and "<owner>:write" for the writer.
-- That hash takes no extra fields, so tokens and leases are kept beside it.
kind.is_shared_with_others = true

-- With more holders than this, a release leaves the TTL as it is, so that its cost stays flat.
local SETTLE_LIMIT = 32

local function field_of(id, side)
  return side == 'write' and id .. ':write' or id
end

-- Redisson counts a reader as alive while its hold key is. The names depend on the owner, so they cannot be
-- declared, and an ACL may bar them. Redisson cannot use a name whose hold keys would lie in another slot.
local has_hold_keys = redisson_name:match('^[^{]*{([^}]+)}') == (key:match('^[^{]*{([^}]+)}') or key)

local function on_hold_key(command, id, number, ...)
  if not has_hold_keys then return nil end
  local reply = redis.pcall(command, redisson_name .. ':' .. id .. ':rwlock_timeout:' .. number, ...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  local is_barred = reply.err:find('NOPERM') or reply.err:find('ACL') or reply.err:find('user executing')
  if not is_barred and command == 'SET' then error(reply) end
end

local function time_left(id, side, count)
  local deadline = redis.call('ZSCORE', leases_key, id)
  if deadline then return deadline - now end
  local left = -2
  for number = 1, side == 'read' and math.min(count, 100) or 0 do
    left = math.max(left, on_hold_key('PTTL', id, number) or redis.call('PTTL', key))
  end
  return side == 'read' and left or redis.call('PTTL', key)
end

function kind.holders()
  local fields, list = redis.call('HGETALL', key), {}
  for i = 1, #fields, 2 do
    if fields[i] ~= 'mode' then
      local writer = fields[i]:match('^(.*):write$')
      local id, side, count = writer or fields[i], writer and 'write' or 'read', tonumber(fields[i + 1]) or 1
      local token, _, who = details_of(id)
      local held = { id = id, side = side, count = digits(count), token = token, who = who, ttl = time_left(id, side, count) }
      table.insert(list, writer and 1 or #list + 1, held)
    end
  end
  return list
end

-- Drops Redisson's dead readers and fits the key's TTL to the longest lease, so that no reader prolongs another.
local function settle()
  if redis.call('HLEN', key) > SETTLE_LIMIT then return end
  local longest
  for _, held in ipairs(kind.holders()) do
    if held.ttl == -1 then return end
    if held.ttl == -2 and not held.token then
      redis.call('HDEL', key, held.id)
    else
      longest = math.max(longest or 1, held.ttl)
    end
  end
  if longest then redis.call('PEXPIRE', key, digits(longest)) else kind.clear() end
end

function kind.inspect()
  local occupied = occupant()
  if occupied and occupied ~= 'rw' then return occupied end
  expire_holders(occupied)
  if occupied and want ~= 'read' and redis.call('HGET', key, 'mode') == 'read' then settle() end
end

function kind.token_of(id, side)
  return redis.call('HEXISTS', key, field_of(id, side)) == 1 and details_of(id)
end

function kind.fits(side)
  local mode = redis.call('HGET', key, 'mode')
  return not mode or (mode == 'read' and side == 'read')
end

function kind.set_ttl(id, side, ttl)
  local is_shortened = ttl < kind.ttl_of(id)
  if side == 'read' then on_hold_key('SET', id, 1, '1', 'PX', digits(ttl)) end
  set_lease(id, ttl)
  if is_shortened then settle() end
end

function kind.add(id, side, who, token, ttl)
  -- First, since it alone can fail: nothing may be left without a TTL.
  if side == 'read' then on_hold_key('SET', id, 1, '1', 'PX', digits(ttl)) end
  redis.call(side == 'write' and 'HSET' or 'HSETNX', key, 'mode', side)
  redis.call('HSET', key, field_of(id, side), '1')
  redis.call('HSET', holders_key, id, token .. ' ' .. side .. ' ' .. who)
  set_lease(id, ttl)
end

function kind.remove(id, side)
  drop_lease(id)
  on_hold_key('DEL', id, 1)
  if redis.call('HDEL', key, id .. ':write') == 1 then redis.call('HSET', key, 'mode', 'read') end
  if side ~= 'write' then redis.call('HDEL', key, id) end
  settle()
end

function kind.set_count(id, side, count)
  redis.call('HSET', key, field_of(id, side), count)
end

function kind.describe()
  return redis.call('HGET', key, 'mode')
end

-- `1` wakes all of Redisson's sleeping waiters, and `0` one that is about to sleep.
function kind.announce()
  if want == 'read' and redis.call('EXISTS', key) == 1 then return end
  announce('redisson_rwlock:', '1')
  return announce('redisson_rwlock:', '0')
end

