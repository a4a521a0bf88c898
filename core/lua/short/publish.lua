-- Publishes on a channel in the key's slot. On a Cluster, PUBLISH sends a message to every node. But waiters listen on the
-- key's own primary, so with `spares_nodes` it is left out if none does. An ACL may refuse any of this.
-- Takes: `channel`, `message`, `on_cluster` and `spares_nodes`.
-- Gives: `sharded` and `plain`, which are numbers where clients listened in that way.
local sharded = on_cluster and tonumber(redis.pcall('SPUBLISH', channel, message))
local is_unheard = sharded and spares_nodes and redis.pcall('PUBSUB', 'NUMSUB', channel)[2] == 0
local plain = not is_unheard and redis.pcall('PUBLISH', channel, message)
