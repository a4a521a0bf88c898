-- The short path of an acquire: a name with no holder, waiter or tombstone.
-- Takes: `short`, and the keys and arguments of `common` and `acquire`, which follow it.
-- Replies: 'granted <token>', or goes on to them.
if ARGV[4] ~= '0' and call('EXISTS', KEYS[1], KEYS[3]) == 0 then
  local token_key = KEYS[4]
  --include short/token
  --include short/claim
  if is_claimed then
    call('HSET', KEYS[1], ARGV[1], '1', 'mode', 'exclusive', 'watchlock:token', token, 'watchlock:holder', ARGV[2])
    call('PEXPIRE', KEYS[1], ARGV[4])
    return 'granted ' .. token
  end
end

