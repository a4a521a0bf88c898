-- The short path of a release: a hold that nobody waits for.
-- Takes: `short`, and the keys and arguments of `common`. Those of `release` come with a hold that is so old that its
--        token record may have expired; unless both are 0, it does nothing.
-- Replies: 'released', or gives `is_freed` to the fragments that follow.
-- A second write would cost a primary and its replica a twelfth more.
local is_freed = not ARGV[4] and try('HEXISTS', KEYS[1], ARGV[1]) == 1
if ARGV[4] == '0' and ARGV[5] == '0' then
  local held = try('HMGET', KEYS[1], ARGV[1], 'watchlock:token')
  --include short/token
  is_freed = held[1] and #held[2] == 16 and held[2] < token and try('HDEL', KEYS[1], ARGV[1]) == 1
  if is_freed then
    local token_key, token = KEYS[4], held[2]
    --include short/claim
  end
end
if is_freed then
  local stem, key, message, details = 'redisson_lock__channel:', KEYS[1], '0', ARGV[3]
  call('DEL', key)
  if call('EXISTS', KEYS[3]) == 0 then
    --include short/announce
    return 'released'
  end
end

