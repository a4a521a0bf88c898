-- The short path of `once/acquire`: a key that has no record and no tombstone, on a server that evicts nothing.
-- Takes: `short`, and the keys and arguments of `once/acquire`, which follows it.
-- Replies: 'granted <token> 1', or goes on to it.
if ARGV[4] ~= '0' and ARGV[3]:byte() % 4 == 0 and call('EXISTS', KEYS[1], KEYS[3]) == 0 then
  local token_key = KEYS[4]
  --include short/token
  --include short/claim
  if is_claimed then
    local fingerprint, content = ARGV[3]:match('^%d %d+ ([^ ,]+),?(%S*)')
    call('HSET', KEYS[1], 'format', '1', 'fingerprint', fingerprint, 'state', 'running', 'attempt', '1',
      'owner', ARGV[1], 'token', token, 'holder', ARGV[2], 'keep', ARGV[5], 'keep_unknown', ARGV[6])
    if content ~= '' then call('HSET', KEYS[1], 'content', content, 'request', ARGV[8]) end
    call('PEXPIRE', KEYS[1], string.format('%.0f', ARGV[4] + ARGV[6]))
    call('HSET', KEYS[1], 'deadline', string.format('%.0f', token:sub(1, -4) + ARGV[4]))
    return 'granted ' .. token .. ' 1'
  end
end

