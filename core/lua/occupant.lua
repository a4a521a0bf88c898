-- Tells the primitives from each other and from users' data.
-- Takes: `common`.
-- Gives: `occupant` and `is_owner_id`.

-- In watchlock and Redisson alike, an owner id begins "<client uuid>:<number>".
local function is_owner_id(field)
  return field:find('^%x+%-%x+%-%x+%-%x+%-%x+:%-?%d')
end

-- A release that was cut short may leave a hash with no holder in it.
local function delete_remains()
  redis.call('DEL', key)
end

local function read_write_occupant()
  local fields = redis.call('HRANDFIELD', key, 2)
  for _, field in ipairs(fields) do
    if is_owner_id(field) then return 'rw' end
  end
  -- Version 0.1.0 could leave `mode` alone in the hash. The TTL and the token record tell that from data.
  if #fields == 1 and redis.call('PTTL', key) >= 0 and redis.call('EXISTS', token_key) == 1 then return delete_remains() end
  return 'hash'
end

local function plain_occupant(mode)
  local fields, has_token, lock_owner, count, process = redis.call('HGETALL', key), false, nil, nil, nil
  for i = 1, #fields, 2 do
    local field, value = fields[i], fields[i + 1]
    if field == 'watchlock:token' then
      has_token = true
    elseif field == 'watchlock:holder' then
      process = value
    elseif field ~= 'mode' and not field:find('^watchlock:') then
      if not is_owner_id(field) or not value:find('^%d+$') or (lock_owner and not mode) then return 'hash' end
      -- There are two only if a release with a minimum hold was cut short. The first is the one that will repeat it.
      lock_owner, count = lock_owner or field, count or value
    end
  end
  if not lock_owner then
    if mode and has_token then return delete_remains() end
    return 'hash'
  end
  -- Redisson's lock always has a TTL, which tells it from a hash of counters.
  if not has_token and redis.call('PTTL', key) == -1 then return 'hash' end
  return 'lock', lock_owner, count, process
end

-- What the key holds: nil, 'lock', 'rw', 'semaphore', 'foreign' for a string, which is how other libraries hold a lock,
-- or else its Redis type. For 'lock' it also gives the owner, the hold count and the holder.
local function occupant()
  local held_type = redis.call('TYPE', key).ok
  if held_type == 'none' then return nil end
  if held_type == 'string' then return 'foreign' end
  if held_type ~= 'hash' then return held_type end

  local mode = redis.call('HGET', key, 'mode')
  if mode == 'watchlock:semaphore' then return 'semaphore' end
  if mode == 'read' or mode == 'write' then return read_write_occupant() end
  if (mode and mode ~= 'exclusive') or redis.call('HLEN', key) > 8 then return 'hash' end
  return plain_occupant(mode)
end

