-- Describes the name.
-- Takes: `queue` and `notes`.
-- Replies: 'other <occupant>', or a line "<kind> <ttl> <waiters> <permits> <now in microseconds>" and then, for each holder,
--          "<id> <count> <token> <ttl> <holder>"; for each waiter, "waiter <microseconds waited> <entry>"; and the notes.
--          A '-' stands for what is not known.
local other = primitive.inspect()
if other then return 'other ' .. other end
drop_expired()

local kind, permits = primitive.describe()
local waiters = redis.call('ZCARD', queue_key)
local lines = { table.concat({ kind or 'free', digits(redis.call('PTTL', key)), waiters, permits or '-', digits(now_us) }, ' ') }
for _, held in ipairs(primitive.holders()) do
  lines[#lines + 1] = table.concat({ held.id, held.count, held.token or '-', digits(held.ttl), held.holder or '' }, ' ')
end
local queue = redis.call('ZRANGE', queue_key, 0, MOST_LISTED - 1, 'WITHSCORES')
for i = 1, #queue, 2 do
  local waited = queue[i + 1] % 1 > 0 and digits(math.max(0, now_us - math.floor(queue[i + 1]))) or '-'
  lines[#lines + 1] = 'waiter ' .. waited .. ' ' .. queue[i]
end
return with_notes(lines)
