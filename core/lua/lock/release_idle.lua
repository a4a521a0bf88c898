-- A short hold that nobody waits for ends here, in as few steps as can be. The rest follows.
local KEYS, ARGV, call, try = KEYS, ARGV, redis.call, redis.pcall
if #ARGV == 5 and call('EXISTS', KEYS[3]) == 0 and try('HDEL', KEYS[1], ARGV[1]) == 1 then
  local key = KEYS[1]
  call('DEL', key)
  local channel = key:find('{', 1, true) and 'redisson_lock__channel:' .. key or 'redisson_lock__channel:{' .. key .. '}'
  try('PUBLISH', channel, '0')
  if ARGV[5] == '1' then try('SPUBLISH', channel, '0') end
  return 'released'
end

