-- A short hold that nobody waits for ends here, in as few steps as can be. The rest follows.
if #ARGV == 5 and redis.call('EXISTS', KEYS[3]) == 0 and redis.pcall('HDEL', KEYS[1], ARGV[1]) == 1 then
  local key = KEYS[1]
  redis.call('DEL', key)
  local channel = key:find('{', 1, true) and 'redisson_lock__channel:' .. key or 'redisson_lock__channel:{' .. key .. '}'
  redis.pcall('PUBLISH', channel, '0')
  if ARGV[5] == '1' then redis.pcall('SPUBLISH', channel, '0') end
  return 'released'
end

