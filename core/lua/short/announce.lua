-- Tells Redisson's waiters. `details` begins with 1 on a Cluster, where they may listen on a sharded channel.
-- Takes: `stem`, `key`, `message` and `details`.
local channel = key:find('{', 1, true) and stem .. key or stem .. '{' .. key .. '}'
try('PUBLISH', channel, message)
if details:byte() == 49 then try('SPUBLISH', channel, message) end
