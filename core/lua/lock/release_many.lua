-- `lock/release_idle` for several names at once.
-- Takes: `short`; KEYS = every name's key, then its deadlines;
--        ARGV = a holder, the details, then every name's owner id.
-- Replies: a digit for each name, 1 if it was freed, and ' released'.
local count = #KEYS / 2
local has_no_waiters = call('EXISTS', unpack(KEYS, count + 1)) == 0

local served, freed = {}, {}
for i = 1, count do
  if (has_no_waiters or call('EXISTS', KEYS[count + i]) == 0) and try('HEXISTS', KEYS[i], ARGV[2 + i]) == 1 then
    served[i], freed[#freed + 1] = '1', KEYS[i]
  else
    served[i] = '0'
  end
end
-- A demoted primary refuses this, and then tells each request so alone.
if freed[1] and not tonumber(try('DEL', unpack(freed))) then return string.rep('0', count) .. ' released' end
for i = 1, #freed do
  local stem, key, message, details = 'redisson_lock__channel:', freed[i], '0', ARGV[2]
  --include short/announce
end
return table.concat(served) .. ' released'
