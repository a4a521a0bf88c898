-- The plain lock: Redisson's hash, with the token and the holder as extra fields.
-- The `mode` field keeps out Redisson's read/write lock, which takes a hash without one to be free.
local occupied, lock_owner, lock_count

kind.is_shared_with_others = true

function kind.inspect()
  occupied, lock_owner, lock_count = occupant()
  if occupied ~= 'lock' and occupied ~= 'foreign' then return occupied end
end

function kind.token_of(id)
  return lock_owner == id and redis.call('HGET', key, 'watchlock:token')
end

function kind.fits()
  return not occupied
end

function kind.set_ttl(_, _, ttl)
  redis.call('PEXPIRE', key, digits(ttl))
end

function kind.ttl_of()
  return redis.call('PTTL', key)
end

function kind.add(id, side, who, token, ttl)
  redis.call('HSET', key, id, '1', 'mode', 'exclusive', 'watchlock:token', token, 'watchlock:holder', who)
  kind.set_ttl(id, side, ttl)
  occupied, lock_owner, lock_count = 'lock', id, '1'
end

function kind.clear()
  redis.call('DEL', key)
  occupied, lock_owner, lock_count = nil, nil, nil
end

kind.remove = kind.clear

function kind.blocker()
  return kind.ttl_of(), lock_owner
end

function kind.holders()
  if not occupied then return {} end
  local extra = lock_owner and redis.call('HMGET', key, 'watchlock:token', 'watchlock:holder') or {}
  return { { id = lock_owner, count = lock_count or '1', token = extra[1], who = extra[2], ttl = kind.ttl_of() } }
end

function kind.describe()
  return occupied
end

function kind.announce()
  return announce('redisson_lock__channel:', '0')
end

