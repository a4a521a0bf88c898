-- Verifies a named owner's hold and extends it. Another process may have extended it too, so the reply says how far.
-- Takes: a `primitive`, with the named owner's id as the owner; ARGV[4] = the token; ARGV[5] = the lease in ms, or 0.
-- Replies: 'held <ms left>' or 'gone'.
redis.call('ZREM', deadlines_key, '') -- A demoted primary may only be behind, and shows itself by refusing a write.
if primitive.inspect() or primitive.token_of(owner, want) ~= ARGV[4] then return 'gone' end

local left = math.max(tonumber(ARGV[5]), primitive.ttl_of(owner), 1)
primitive.set_ttl(owner, want, left)
return 'held ' .. digits(left)
