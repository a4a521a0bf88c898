-- The short path of a named owner's release of a plain lock: the caller made the hold, and nobody has joined or waits.
-- Takes: `short`, and the keys and arguments of `owner/release`, which follows it.
-- Replies: 'released', or goes on to it.
if ARGV[4] == '0' and ARGV[5] == '0' then
  local marks, held = call('ZRANGE', KEYS[3], '0', '1'), try('HMGET', KEYS[1], ARGV[6], 'watchlock:token')
  local is_alone = #marks == 1 and marks[1] == '!' .. ARGV[1] .. ' made ' .. ARGV[7]
  --include short/token
  -- It draws a later token, as the long path does, so that nobody puts the hold back.
  if is_alone and held[1] and held[2] == ARGV[7] and #held[2] == 16 and held[2] < token then
    local token_key = KEYS[4]
    --include short/claim
    if is_claimed then
      local stem, key, message, details = 'redisson_lock__channel:', KEYS[1], '0', ARGV[3]
      call('DEL', key, KEYS[3])
      --include short/announce
      return 'released'
    end
  end
end

