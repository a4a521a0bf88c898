-- A name with no holder, waiter or tombstone is taken here, in as few steps as can be. The rest follows.
-- The arguments are those of `common` and `acquire`.
local KEYS, ARGV, call = KEYS, ARGV, redis.call
if ARGV[4] ~= '0' and call('EXISTS', KEYS[1], KEYS[3]) == 0 then
  local clock = call('TIME')
  local token = clock[1] .. (#clock[2] == 6 and clock[2] or ('00000' .. clock[2]):sub(-6))
  local last = call('SET', KEYS[4], token, 'PX', '60000', 'GET')
  if not last or (#last == #token and last < token) then
    call('HSET', KEYS[1], ARGV[1], '1', 'mode', 'exclusive', 'watchlock:token', token, 'watchlock:holder', ARGV[2])
    call('PEXPIRE', KEYS[1], ARGV[4])
    return 'granted ' .. token
  end
  call('SET', KEYS[4], last, 'PX', '60000')
end

