-- Extends a run that has neither ended nor expired.
-- Takes: `once/record`; ARGV[4] = the token; ARGV[5] = the lease in ms.
-- Replies: 'held' or 'gone'.
local token, ttl = ARGV[4], tonumber(ARGV[5])

local record = read_record()
-- A demoted primary may only be behind, and shows itself by refusing a write.
if record ~= false then redis.call('HDEL', key, '') end
if not record or record.owner ~= owner or record.token ~= token then return 'gone' end
if record.state ~= 'running' or record.deadline < now then return 'gone' end
set_deadline(math.max(record.deadline, now + ttl), record.keep_unknown)
return 'held'
