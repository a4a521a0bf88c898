-- Verifies a hold, extends it to `ttl` unless that is 0, and records its count.
-- It names one key, so it goes on working while the slot migrates.
local key, owner, token, ttl, count = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]

local held = redis.pcall('HMGET', key, owner, 'watchlock:token')
if held.err and not held.err:find('WRONGTYPE') then return held end
if not held[1] or held[2] ~= token then return 'gone' end

-- Always a write, for WAIT to cover and for a demoted primary to refuse; never a shorter TTL.
if ttl > 0 then redis.call('PEXPIRE', key, string.format('%.0f', math.max(ttl, redis.call('PTTL', key)))) end
if held[1] ~= count then
  redis.call('HDEL', key, owner) -- Lets the next write run at maxmemory.
  redis.call('HSET', key, owner, count)
end
return 'held'
