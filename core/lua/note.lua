-- Replaces a waiter's note of what it holds. Nothing but a status reads these.
-- Takes: KEYS = the key, which it does not touch, and `notes`; ARGV = the old note or '', the new one or '', and for how
--        many ms that is to last.
-- Replies: 'noted'.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

redis.call('ZREM', KEYS[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[2], 0, string.format('%.0f', now))
if ARGV[2] ~= '' then
  redis.call('ZADD', KEYS[2], string.format('%.0f', now + ARGV[3]), ARGV[2])
  redis.call('PEXPIRE', KEYS[2], ARGV[3])
end
return 'noted'
