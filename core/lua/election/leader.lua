-- Says who leads.
-- Takes: the election's key.
-- Replies: 'vacant', or "leader <token> <holder, on one line>" and then, after a line break, the value.
local fields = redis.pcall('HMGET', KEYS[1], 'watchlock:token', 'watchlock:holder', 'watchlock:value')
if fields.err and not fields.err:find('WRONGTYPE') then return fields end
if not (fields[1] and fields[2] and fields[3]) then return 'vacant' end
return 'leader ' .. fields[1] .. ' ' .. fields[2]:gsub('\n', '\t') .. '\n' .. fields[3]
