-- Tells Redisson's waiters.
-- Takes: `stem`, `key`, `message` and `details`, which begins with the digit that `common` reads.
local channel = key:find('{', 1, true) and stem .. key or stem .. '{' .. key .. '}'
local on_cluster, spares_nodes = details:byte() ~= 48, details:byte() == 52
--include short/publish
