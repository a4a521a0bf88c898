-- Runs another script, whole, for each of several requests.
-- Takes: that script as `run(KEYS, ARGV)`; KEYS = those of each request in turn; ARGV = how many requests there are,
--        a digit for each argument, 1 if it differs between them, and then each argument: once, or for each in turn.
-- Replies: those of `run`, between NULs.
local count, layout = tonumber(ARGV[1]), ARGV[2]
local arguments, starts, position = {}, {}, 3
for index = 1, #layout do
  if layout:byte(index) == 49 then
    starts[index], position = position - 1, position + count
  else
    arguments[index], position = ARGV[position], position + 1
  end
end

local key_count, replies = #KEYS / count, {}
for i = 1, count do
  for index, start in pairs(starts) do arguments[index] = ARGV[start + i] end
  replies[i] = run({ unpack(KEYS, (i - 1) * key_count + 1, i * key_count) }, arguments)
end
return table.concat(replies, '\0')
