-- Ends other people's holds. A second copy of the request never ends one that began after the first.
-- Takes: `list_holds()`, which gives a list of { id or owner, token }, or nil and what else the key holds; `free(holds, is_all)`;
--        ARGV[4] = for how many ms a copy may come; ARGV[5], ARGV[6] = the token and the id that a hold must have, or ''.
-- Replies: 'released' and any text that `free` returns, 'gone' if there was no such hold, or 'other <occupant>'.
local mark_ttl, only_token, only_id = tonumber(ARGV[4]), ARGV[5], ARGV[6]

redis.call('ZREM', deadlines_key, '') -- Once a script has written, Redis lets it go on at maxmemory.

-- How far an earlier copy got.
local earlier
for _, stage in ipairs({ 'begun', 'gone', 'released' }) do
  if is_buried(owner .. ' ' .. stage) then earlier = stage end
end
if earlier and earlier ~= 'begun' then
  bury(owner .. ' ' .. earlier, mark_ttl) -- This copy writes too, so that WAIT covers it.
  return earlier
end

local holds, other = list_holds()
if other then return 'other ' .. other end

-- The holds are marked before any is freed. If this copy is cut short, the next frees only those that are marked.
local chosen = {}
for _, held in ipairs(holds) do
  if (only_token == '' or held.token == only_token) and (only_id == '' or held.id == only_id) then
    local mark = owner .. ' ' .. (held.token or held.id)
    if not earlier then bury(mark, mark_ttl) end
    if is_buried(mark) then chosen[#chosen + 1] = held end
  end
end
local receipt
if chosen[1] then
  bury(owner .. ' begun', mark_ttl)
  next_token() -- To a holder that finds its hold missing, the name has been granted since, so it does not put that back.
  receipt = free(chosen, #chosen == #holds)
  -- Each of watchlock's holders is told to check its hold.
  for _, held in ipairs(chosen) do
    local client, number = (held.owner or held.id):match('^([^:]+):(%d+)$')
    if client and held.token then redis.pcall('PUBLISH', prefix .. 'watchlock:wake:' .. client, number) end
  end
end

local outcome = (chosen[1] or earlier) and 'released' or 'gone'
bury(owner .. ' ' .. outcome, mark_ttl)
return outcome .. (receipt or '')
