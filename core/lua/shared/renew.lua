-- Verifies a hold, extends it to `ttl` unless that is 0, and records its count.
-- It declares only the keys that a hold always has, so it goes on working while the slot migrates.
local token, ttl, count = ARGV[4], tonumber(ARGV[5]), ARGV[6]

redis.call('ZREM', leases_key, '') -- Lets the rest run at maxmemory.
if kind.inspect() or kind.token_of(owner, want) ~= token then return 'gone' end

-- Redisson's readers may have cut the key's TTL short, so even a fixed lease is written again.
kind.set_ttl(owner, want, math.max(ttl, kind.ttl_of(owner), 1))
kind.set_count(owner, want, count)
return 'held'
