-- The short path of a named owner's acquire of a plain lock: a name with no holder, waiter or mark.
-- Takes: `short`, and the keys and arguments of `owner/acquire`, which follows it.
-- Replies: a grant as that does, or goes on to it.
if ARGV[4] ~= '0' and ARGV[7] ~= 'resume' and call('EXISTS', KEYS[1], KEYS[3]) == 0 then
  local token_key = KEYS[4]
  --include short/token
  --include short/claim
  if is_claimed then
    call('ZADD', KEYS[3], string.format('%.0f', token:sub(1, -4) + ARGV[4]), '!' .. ARGV[1] .. ' made ' .. token)
    call('PEXPIRE', KEYS[3], ARGV[4])
    call('HSET', KEYS[1], ARGV[6], '1', 'mode', 'exclusive', 'watchlock:token', token, 'watchlock:holder', ARGV[2])
    call('PEXPIRE', KEYS[1], ARGV[4])
    return 'granted ' .. token .. ' 1 - ' .. ARGV[4]
  end
end

