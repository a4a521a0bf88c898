-- Extends the places of several waiters for one name, which is all that their heartbeats would have done. The one that
-- is furthest ahead is left to ask alone, which finds out whether the name is free and serves the queue.
-- Takes: KEYS = queue, deadlines; ARGV = the holder, the details, 0, every waiter's owner id, then every holder if
--        they differ.
-- Replies: a digit for each waiter, 1 if its place was extended, and ' refused -1  <when the places end>'.
local place, want = ARGV[2]:match('^%d (%d+) (%S+) ')
local entries, positions, foremost = {}, {}, math.huge
local count = (#ARGV - 3) / (ARGV[1] == '' and 2 or 1)
for i = 1, count do
  entries[i] = ARGV[3 + i] .. ' ' .. want .. ' ' .. (ARGV[3 + count + i] or ARGV[1])
  positions[i] = tonumber(redis.call('ZSCORE', KEYS[1], entries[i])) or false
  foremost = math.min(foremost, positions[i] or foremost)
end

local clock = redis.call('TIME')
local deadline = string.format('%.0f', clock[1] * 1000 + math.floor(clock[2] / 1000) + place)
local served, places = {}, {}
for i = 1, #entries do
  served[i] = positions[i] and positions[i] ~= foremost and '1' or '0'
  if served[i] == '1' then
    places[#places + 1] = deadline
    places[#places + 1] = entries[i]
  end
end
if places[1] then
  redis.call('ZADD', KEYS[2], unpack(places))
  for _, key in ipairs(KEYS) do
    if redis.call('PTTL', key) < tonumber(place) then redis.call('PEXPIRE', key, place) end
  end
end
return table.concat(served) .. ' refused -1  ' .. deadline
