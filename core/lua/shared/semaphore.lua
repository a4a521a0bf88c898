-- The semaphore: a hash of `permits`, how many are `used`, and each holder's share. A want is "<count>/<permits>".
local function parse(side)
  local count, permits = side:match('^(%d+)/(%d+)$')
  return tonumber(count), permits
end

local function permits_in_force()
  return redis.call('HGET', key, 'permits')
end

function kind.inspect()
  local occupied = occupant()
  if occupied and occupied ~= 'semaphore' then return occupied end
  expire_holders(occupied)
  local permits, _, wanted = permits_in_force(), parse(want)
  if permits and wanted and permits ~= wanted then return 'permits ' .. permits .. ' ' .. wanted end
end

function kind.token_of(id)
  return redis.call('HEXISTS', key, id) == 1 and details_of(id)
end

function kind.fits(side)
  local count, permits = parse(side)
  local state = redis.call('HMGET', key, 'permits', 'used')
  return not state[1] or (state[1] == permits and state[2] + count <= tonumber(permits))
end

function kind.set_ttl(id, _, ttl)
  set_lease(id, ttl)
end

function kind.add(id, side, who, token, ttl)
  local count, permits = parse(side)
  redis.call('HSET', key, 'mode', 'watchlock:semaphore', 'permits', permits, id, digits(count))
  redis.call('HINCRBY', key, 'used', digits(count))
  redis.call('HSET', holders_key, id, token .. ' ' .. side .. ' ' .. who)
  set_lease(id, ttl)
end

function kind.remove(id)
  drop_lease(id)
  local count = redis.call('HGET', key, id)
  if not count then return end
  redis.call('HDEL', key, id)
  if redis.call('HINCRBY', key, 'used', '-' .. count) <= 0 then kind.clear() end
end

function kind.set_count() end

function kind.holders()
  local fields, list = redis.call('HGETALL', key), {}
  for i = 1, #fields, 2 do
    local id = fields[i]
    if id:find(':', 1, true) then
      local token, side, who = details_of(id)
      list[#list + 1] = { id = id, side = side, count = fields[i + 1], token = token, who = who, ttl = kind.ttl_of(id) }
    end
  end
  return list
end

function kind.describe()
  local permits = permits_in_force()
  return permits and 'semaphore', permits
end

function kind.announce() end

