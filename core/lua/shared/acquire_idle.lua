-- The short path of an acquire: a read/write lock or semaphore with no holder, waiter or tombstone. It writes what
-- `primitive.add` would.
-- Takes: `short`, and the keys and arguments of `shared/leases` and `acquire`, which follow it.
-- Replies: 'granted <token>', or goes on to them.
if ARGV[4] ~= '0' and call('EXISTS', KEYS[1], KEYS[2], KEYS[3], KEYS[5]) == 0 then
  local key, owner, ttl, want = KEYS[1], ARGV[1], ARGV[4], ARGV[3]:match('^%d %d+ (%S+)')
  -- The long path deals with a timeout key that is spelt otherwise, or refused.
  local is_ready = want ~= 'read'
    or (not key:find('[{}]') and try('SET', '{' .. key .. '}:' .. owner .. ':rwlock_timeout:1', '1', 'PX', ttl).ok)
  if is_ready then
    local token_key = KEYS[6]
    --include short/token
    --include short/claim
    if is_claimed then
      call('ZADD', KEYS[2], token:sub(1, -4) + ttl, owner)
      call('HSET', KEYS[3], owner, token .. ' ' .. want .. ' ' .. ARGV[2])
      local count, permits = want:match('^(%d+)/(%d+)$')
      if count then
        call('HSET', key, 'mode', 'watchlock:semaphore', 'permits', permits, owner, count, 'used', count)
      else
        call('HSET', key, 'mode', want, want == 'write' and owner .. ':write' or owner, '1')
      end
      for i = 1, 3 do call('PEXPIRE', KEYS[i], ttl) end
      return 'granted ' .. token
    end
  end
end

