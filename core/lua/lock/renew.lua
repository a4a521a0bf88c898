-- Verifies plain holds, extends them and records their counts. A single hold declares a single key, so its renewal
-- goes on working while the slot migrates.
-- Takes: a key for each hold, and four arguments: the owner id, the token, the lease in ms or 0 to leave it, the count.
-- Replies: 'held', or 'gone' at the first hold that is.
for index, key in ipairs(KEYS) do
  local owner, token, ttl, count = unpack(ARGV, index * 4 - 3, index * 4)
  local held = redis.pcall('HMGET', key, owner, 'watchlock:token')
  if held.err and not held.err:find('WRONGTYPE') then return held end
  if not held[1] or held[2] ~= token then
    -- A demoted primary may only be behind, and shows itself by refusing a write.
    if not held.err then redis.call('HDEL', key, '') end
    return 'gone'
  end

  -- A longer TTL is written again unchanged, so that WAIT covers the renewal and a demoted primary refuses it.
  if ttl ~= '0' then
    local left = redis.call('PTTL', key)
    redis.call('PEXPIRE', key, left > tonumber(ttl) and string.format('%.0f', left) or ttl)
  end
  if held[1] ~= count then
    redis.call('HDEL', key, '') -- Once a script has written, Redis lets it go on at maxmemory.
    redis.call('HSET', key, owner, count)
  end
end
return 'held'
