-- `lock/renew` for holds that are held once and always get the same lease, which therefore cannot shorten one.
-- Takes: a key for each hold; ARGV = the lease in ms, then each hold's owner id and token.
-- Replies: 'held', or 'gone' at the first hold that is gone or has another count.
local KEYS, ARGV, call, try = KEYS, ARGV, redis.call, redis.pcall
local ttl = ARGV[1]
for i = 1, #KEYS do
  local held = try('HMGET', KEYS[i], ARGV[2 * i], 'watchlock:token')
  if held[1] ~= '1' or held[2] ~= ARGV[2 * i + 1] then return 'gone' end
  call('PEXPIRE', KEYS[i], ttl)
end
return 'held'
