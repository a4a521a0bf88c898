-- The record of a `once` key.
-- Takes: `common`.
-- Gives: the functions below.
--
-- A record of format 1 is a hash of `format`, `fingerprint`, `state` (running, done or unstorable), `attempt`,
-- `owner`, `token`, `holder`, `deadline`, `keep` and, once done, `result`. A run that raised leaves `error`.
-- Returns nil if there is none, or false and the name of whatever else the key holds.
local function read_record()
  local held_type = redis.call('TYPE', KEYS[1]).ok
  if held_type == 'none' then return nil end
  if held_type ~= 'hash' then return false, held_type end
  local fields = redis.call('HMGET', KEYS[1], 'format', 'fingerprint', 'state', 'attempt', 'owner', 'token', 'deadline', 'keep',
    'holder')
  if fields[1] ~= '1' then return false, fields[1] and 'format' or 'hash' end
  -- The deadline is written last, so an acquire that was cut short has left none.
  return {
    fingerprint = fields[2], state = fields[3], attempt = tonumber(fields[4]), owner = fields[5],
    token = fields[6], deadline = tonumber(fields[7]) or 0, keep = tonumber(fields[8]), holder = fields[9] or '',
  }
end

-- A record outlives its runner's lease by `keep`, so that a crash is remembered as long as a result.
local function set_deadline(deadline, keep)
  redis.call('PEXPIRE', key, digits(math.max(deadline - now, 0) + keep))
  redis.call('HSET', key, 'deadline', digits(deadline))
end

-- Makes every waiter ask again.
local function wake_all()
  redis.pcall('PUBLISH', key, '0')
end

