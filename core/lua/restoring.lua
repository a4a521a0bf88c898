-- The arguments of every primitive's `restore`. ARGV[6] is the further argument of a claim, as in `acquire`.
-- Gives: `ttl`, the lease in ms, or 0 for a hold that has ended; `under`, the id of the hold on whose strength it
--        entered, or ''; `id`, under which Redis kept it; its `token` and `attempt`; and for one that has ended,
--        `min_hold_left`, `tombstone` and `age` in ms.
local ttl, under, id, token, attempt = tonumber(ARGV[4]), ARGV[5], ARGV[7], tonumber(ARGV[8]), ARGV[9]
local min_hold_left, tombstone, age = tonumber(ARGV[10]), tonumber(ARGV[11]), tonumber(ARGV[12])

-- For how long other clients may still be putting back their own holds on the name.
local RESTORED_MS = 30000

