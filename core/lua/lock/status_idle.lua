-- The short path of a status: a hold of watchlock's that nobody waits for.
-- Takes: `short`, and the keys of `status`, which follows it.
-- Replies: as that does, or goes on to it.
if try('HLEN', KEYS[1]) == 4 and call('EXISTS', KEYS[3]) == 0 then
  local fields, held, id = call('HGETALL', KEYS[1]), {}, nil
  for i = 1, 7, 2 do
    held[fields[i]] = fields[i + 1]
    if fields[i] ~= 'mode' and fields[i]:sub(1, 10) ~= 'watchlock:' then id = fields[i] end
  end
  if id and held.mode == 'exclusive' and held['watchlock:token'] and held['watchlock:holder'] then
    --include short/token
    local ttl = string.format(' %.0f ', call('PTTL', KEYS[1]))
    return 'lock' .. ttl .. '0 - ' .. token .. '\n'
      .. id .. ' ' .. held[id] .. ' ' .. held['watchlock:token'] .. ttl .. held['watchlock:holder']
  end
end

