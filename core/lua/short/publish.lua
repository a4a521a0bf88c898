-- Publishes on a channel in the key's slot. On a Cluster, PUBLISH sends a message to every node, and SPUBLISH to the
-- shard's replicas. But waiters listen on the key's own primary, so with `spares_nodes` each is left out if none does.
-- An ACL may refuse any of this, and Redis 6.2 has no sharded channels.
-- Takes: `channel`, `message`, `on_cluster` and `spares_nodes`.
-- Gives: `sharded` and `plain`, which are numbers where clients listened in that way.
local sharded = on_cluster and spares_nodes and redis.pcall('PUBSUB', 'SHARDNUMSUB', channel)[2]
if on_cluster and sharded ~= 0 then sharded = tonumber(redis.pcall('SPUBLISH', channel, message)) end
local is_unheard = sharded and spares_nodes and redis.pcall('PUBSUB', 'NUMSUB', channel)[2] == 0
local plain = not is_unheard and redis.pcall('PUBLISH', channel, message)
