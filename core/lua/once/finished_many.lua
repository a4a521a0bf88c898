-- For a listing, passes over the records of runs that have stored their results, which are nearly all.
-- Takes: KEYS = the records.
-- Replies: a digit for each, 1 if it is done, and ' none'.
local served = {}
for i = 1, #KEYS do
  local record = redis.pcall('HMGET', KEYS[i], 'state', 'provisional')
  served[i] = record[1] == 'done' and record[2] ~= '1' and '1' or '0'
end
return table.concat(served) .. ' none'
