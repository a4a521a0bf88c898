-- Verifies each hold, extends it to `ttl` unless that is 0, and records its count.
-- A hold names one key, so on its own it goes on working while the slot migrates.
for index, key in ipairs(KEYS) do
  local owner, token, ttl, count = unpack(ARGV, index * 4 - 3, index * 4)
  local held = redis.pcall('HMGET', key, owner, 'watchlock:token')
  if held.err and not held.err:find('WRONGTYPE') then return held end
  if not held[1] or held[2] ~= token then return 'gone' end

  -- Always a write, for WAIT to cover and for a demoted primary to refuse; never a shorter TTL.
  if ttl ~= '0' then
    local left = redis.call('PTTL', key)
    redis.call('PEXPIRE', key, left > tonumber(ttl) and string.format('%.0f', left) or ttl)
  end
  if held[1] ~= count then
    redis.call('HDEL', key, owner) -- Lets the next write run at maxmemory.
    redis.call('HSET', key, owner, count)
  end
end
return 'held'
