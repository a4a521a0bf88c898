-- A line "<kind> <ttl> <waiters> <permits> <now>", then "<count> <token> <ttl> <pid> <host>" for each holder.
local other = kind.inspect()
if other then return 'other ' .. other end
prune()

local label, permits = kind.describe()
local waiters = redis.call('ZCARD', queue_key)
local lines = { table.concat({ label or 'free', digits(redis.call('PTTL', key)), waiters, permits or '-', digits(now_us) }, ' ') }
for _, held in ipairs(kind.holders()) do
  lines[#lines + 1] = table.concat({ held.count, held.token or '-', digits(held.ttl), held.who or '' }, ' ')
end
return table.concat(lines, '\n')
