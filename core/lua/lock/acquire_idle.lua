-- A name with no holder, waiter or tombstone is taken here, in as few steps as can be. The rest follows.
if ARGV[8] == '1' and redis.call('EXISTS', KEYS[1], KEYS[3]) == 0 then
  local clock = redis.call('TIME')
  local token = clock[1] .. ('00000' .. clock[2]):sub(-6)
  local last = redis.call('SET', KEYS[4], token, 'PX', '60000', 'GET')
  if not last or tonumber(last) < tonumber(token) then
    redis.call('HSET', KEYS[1], ARGV[1], '1', 'mode', 'exclusive', 'watchlock:token', token, 'watchlock:holder', ARGV[3])
    redis.call('PEXPIRE', KEYS[1], ARGV[6])
    return 'granted ' .. token
  end
  redis.call('SET', KEYS[4], last, 'PX', '60000')
end

