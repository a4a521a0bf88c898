-- Names what the key holds: nil, a primitive, 'foreign' for another library's lock, or a Redis type.
-- A plain lock also gives its owner and hold count.
local function occupant()
  local held_type = redis.call('TYPE', key).ok
  if held_type == 'none' then return nil end
  if held_type == 'string' then return 'foreign' end
  if held_type ~= 'hash' then return held_type end

  local mode = redis.call('HGET', key, 'mode')
  if mode == 'watchlock:semaphore' then return 'semaphore' end
  if mode == 'read' or mode == 'write' then
    for _, field in ipairs(redis.call('HRANDFIELD', key, 2)) do
      if field:find('^%x+%-%x+%-%x+%-%x+%-%x+:') then return 'rw' end
    end
    return 'hash'
  end
  if (mode and mode ~= 'exclusive') or redis.call('HLEN', key) > 8 then return 'hash' end

  local fields, lock_owner, count = redis.call('HGETALL', key), nil, nil
  for i = 1, #fields, 2 do
    local field, value = fields[i], fields[i + 1]
    if field ~= 'mode' and not field:find('^watchlock:') then
      if lock_owner or not field:find('^%S+:%S+$') or not value:find('^%d+$') then return 'hash' end
      lock_owner, count = field, value
    end
  end
  return lock_owner and 'lock' or 'hash', lock_owner, count
end

-- Redisson's spelling of the key within the names of its channels and helper keys.
local redisson_name = key:find('{', 1, true) and key or '{' .. key .. '}'

-- Publishing is optional: where it is refused, waiters' heartbeats take over. Returns how many listened.
local function announce(channel, message)
  local plain = tonumber(redis.pcall('PUBLISH', channel .. redisson_name, message))
  local by_shard = sharded and tonumber(redis.pcall('SPUBLISH', channel .. redisson_name, message))
  return math.max(plain or 0, by_shard or 0)
end

-- Each primitive fills this in, and the verbs are written against it:
--   inspect()                  what else occupies the key, or nil; comes before all the others
--   token_of(id, side)         the token if `id` is a holder
--   fits(side)                 whether one more holder may enter now
--   add(id, side, who, token, ttl), remove(id, side)
--   set_ttl(id, side, ttl), ttl_of(id), set_count(id, side, count)
--   blocker()                  time until a holder expires (-1: never), and its id
--   holders()                  a list of { id, side, count, token, ttl, who }
--   describe()                 the label and the permits, for status
--   clear(), announce()
local kind = {}

