-- Verifies a hold of a read/write lock or a semaphore, extends it and records its count. It declares only the keys that
-- a hold always has, so it goes on working while the slot migrates.
-- Takes: a `primitive`; ARGV[4] = the token; ARGV[5] = the lease in ms, or 0 to leave it; ARGV[6] = the count.
-- Replies: 'held' or 'gone'.
local token, ttl, count = ARGV[4], tonumber(ARGV[5]), ARGV[6]

redis.call('ZREM', leases_key, '') -- Once a script has written, Redis lets it go on at maxmemory.
if primitive.inspect() or primitive.token_of(owner, want) ~= token then return 'gone' end

-- Redisson's readers may have cut the key's TTL short, so even a fixed lease is written again.
primitive.set_ttl(owner, want, math.max(ttl, primitive.ttl_of(owner), 1))
primitive.set_count(owner, want, count)
return 'held'
