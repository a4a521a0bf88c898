-- The plain lock: Redisson's hash, with the token and the holder as extra fields. Its `mode` field keeps out
-- Redisson's read/write lock, which takes a hash without one to be free.
-- Takes: `occupant` and `primitive`.
-- Gives: the functions of `primitive`, apart from `set_count`.
local occupied, lock_owner, lock_count, lock_holder

-- For a hold whose script was cut short before it set the TTL. Its owner was never told of it.
local FALLBACK_TTL = 30000

primitive.is_shared_with_redisson = true

function primitive.inspect()
  occupied, lock_owner, lock_count, lock_holder = occupant()
  if occupied ~= 'lock' and occupied ~= 'foreign' then return occupied end
end

function primitive.token_of(id)
  return lock_owner == id and redis.call('HGET', key, 'watchlock:token')
end

function primitive.has_room()
  return not occupied
end

function primitive.set_ttl(_, _, ttl)
  redis.call('PEXPIRE', key, digits(ttl))
end

function primitive.ttl_of()
  return redis.call('PTTL', key)
end

function primitive.add(id, wanted, process, token, ttl)
  redis.call('HSET', key, id, '1', 'mode', 'exclusive', 'watchlock:token', token, 'watchlock:holder', process)
  primitive.set_ttl(id, wanted, ttl)
  occupied, lock_owner, lock_count, lock_holder = 'lock', id, '1', process
end

function primitive.clear()
  redis.call('DEL', key)
  occupied, lock_owner, lock_count, lock_holder = nil, nil, nil, nil
end

function primitive.remove(id)
  if id == lock_owner then primitive.clear() else redis.call('HDEL', key, id) end
end

-- A string with no TTL may be data that will never go away, so it is named 'string' for the client to warn of.
function primitive.blocker()
  local left = primitive.ttl_of()
  if left ~= -1 then return left, lock_owner end
  if occupied == 'foreign' then return left, 'string' end
  redis.call('PEXPIRE', key, FALLBACK_TTL)
  return FALLBACK_TTL, lock_owner
end

function primitive.holder_of()
  return lock_holder
end

function primitive.holders()
  if not occupied then return {} end
  local ttl = primitive.ttl_of()
  -- Another library's holder is known by its string, which may be a secret or of any size.
  if occupied == 'foreign' then return { { id = redis.sha1hex(redis.call('GET', key)), count = '1', ttl = ttl } } end
  local token = redis.call('HGET', key, 'watchlock:token')
  return { { id = lock_owner, count = lock_count, token = token, holder = lock_holder, ttl = ttl } }
end

function primitive.describe()
  return occupied
end

function primitive.notify_redisson()
  return publish_to_redisson('redisson_lock__channel:', '0')
end

