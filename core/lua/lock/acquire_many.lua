-- `lock/acquire_idle` for several names at once.
-- Takes: `short`; KEYS = every name's key, then its deadlines, then its token record;
--        ARGV = the holder, the details, the lease in ms, every name's owner id, then every holder if they differ.
-- Replies: a digit for each name, 1 if it was taken, and ' granted <token>'.
local count, ttl = #KEYS / 3, ARGV[3]
local are_all_idle = call('EXISTS', unpack(KEYS, 1, 2 * count)) == 0
--include short/token

-- A name may be here twice, and was only idle the first time.
local served, is_taken = {}, {}
for i = 1, count do
  local key = KEYS[i]
  served[i] = '0'
  if not is_taken[key] and (are_all_idle or call('EXISTS', key, KEYS[count + i]) == 0) then
    local token_key = KEYS[2 * count + i]
    --include short/claim
    if is_claimed then
      local holder = ARGV[3 + count + i] or ARGV[1]
      call('HSET', key, ARGV[3 + i], '1', 'mode', 'exclusive', 'watchlock:token', token, 'watchlock:holder', holder)
      call('PEXPIRE', key, ttl)
      served[i], is_taken[key] = '1', true
    end
  end
end
return table.concat(served) .. ' granted ' .. token
