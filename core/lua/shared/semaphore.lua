-- The semaphore: a hash of `mode`, `permits`, how many are `used`, and each holder's count.
-- Takes: `occupant` and `shared/leases`.
-- Gives: the rest of `primitive`. A want is "<count>/<permits>".
--
-- Each caller keeps to its own number of permits. The `permits` field has that of the last one to come in.
local FIXED_FIELDS = 3

local function parse(wanted)
  local count, permits = wanted:match('^(%d+)/(%d+)$')
  return tonumber(count), permits
end

function primitive.inspect()
  local occupied = occupant()
  if occupied and occupied ~= 'semaphore' then return occupied end
  expire_holders(occupied)
  -- Version 0.1.0 could leave the hash behind its last holder.
  if redis.call('HGET', key, 'used') == '0' then return primitive.clear() end
end

function primitive.token_of(id)
  return redis.call('HEXISTS', key, id) == 1 and details_of(id)
end

function primitive.has_room(wanted)
  local count, permits = parse(wanted)
  return (redis.call('HGET', key, 'used') or 0) + count <= tonumber(permits)
end

function primitive.set_ttl(id, _, ttl)
  set_lease(id, ttl)
end

-- A script that was cut short may have added this id already, and it must not be counted twice.
function primitive.add(id, wanted, process, token, ttl)
  local count, permits = parse(wanted)
  local before = redis.call('HMGET', key, 'used', id)
  local used = (before[1] or 0) - (before[2] or 0) + count
  add_holder(id, wanted, process, token, ttl, 'mode', 'watchlock:semaphore', 'permits', permits, id, digits(count), 'used', digits(used))
end

function primitive.holders()
  local fields, list = redis.call('HGETALL', key), {}
  for i = 1, #fields, 2 do
    local id = fields[i]
    if id:find(':', 1, true) then
      local token, wanted, process = details_of(id)
      list[#list + 1] = { id = id, want = wanted, count = fields[i + 1], token = token, holder = process, ttl = primitive.ttl_of(id) }
    end
  end
  return list
end

-- The last holder takes the whole key with it in one command, so that the hash is never left without a holder.
function primitive.remove(id)
  local count = redis.call('HGET', key, id)
  if redis.call('HLEN', key) <= FIXED_FIELDS + (count and 1 or 0) then return primitive.clear() end
  if count then
    redis.call('HDEL', key, id)
    redis.call('HINCRBY', key, 'used', '-' .. count)
  else
    -- A lease with no field means that a script was cut short, perhaps between the two writes above.
    local used = 0
    for _, held in ipairs(primitive.holders()) do used = used + held.count end
    redis.call('HSET', key, 'used', digits(used))
  end
  drop_lease(id)
end

function primitive.set_count() end

-- The permits are those of the newest holder.
function primitive.describe()
  local newest, permits = 0, redis.call('HGET', key, 'permits')
  for _, held in ipairs(primitive.holders()) do
    if (tonumber(held.token) or 0) > newest then newest, permits = tonumber(held.token), select(2, parse(held.want)) end
  end
  return permits and 'semaphore', permits
end

function primitive.notify_redisson() end

