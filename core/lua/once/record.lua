-- The record of a `once` key, whose fields docs/reference/formats.md lists.
-- Takes: `common`.
-- Gives: the functions below.

-- Returns nil if there is none, or false and the name of whatever else the key holds.
local function read_record()
  local held_type = redis.call('TYPE', KEYS[1]).ok
  if held_type == 'none' then return nil end
  if held_type ~= 'hash' then return false, held_type end
  local fields = redis.call('HMGET', KEYS[1], 'format', 'fingerprint', 'state', 'attempt', 'owner', 'token', 'deadline', 'keep',
    'holder', 'keep_unknown', 'provisional', 'error')
  if fields[1] ~= '1' then return false, fields[1] and 'format' or 'hash' end
  -- A provisional result is stored as done, even while it is being recovered, so that version 0.2.0 only ever replays it.
  local is_provisional = fields[11] == '1'
  -- The deadline is written last, so an acquire that was cut short has left none.
  local deadline = tonumber(fields[7]) or 0
  return {
    fingerprint = fields[2], state = is_provisional and 'running' or fields[3], is_provisional = is_provisional,
    attempt = tonumber(fields[4]), owner = fields[5], token = fields[6], holder = fields[9] or '', deadline = deadline,
    keep = tonumber(fields[8]), keep_unknown = tonumber(fields[10] or fields[8]),
    -- A run that died has not cleared its deadline, so any error is an earlier run's.
    error = deadline == 0 and fields[12],
  }
end

local function is_unknown(record)
  return record.state == 'running' and record.deadline < now
end

-- A record outlives its runner's lease, so that a crash is remembered.
local function set_deadline(deadline, keep_unknown)
  redis.call('PEXPIRE', key, digits(math.max(deadline - now, 0) + keep_unknown))
  redis.call('HSET', key, 'deadline', digits(deadline))
end

-- Stores what happened, with any further fields.
local function finish(record, state, result, ...)
  redis.call('HSET', key, 'state', state, 'result', result, 'provisional', '0', ...)
  redis.call('PEXPIRE', key, digits(record.keep))
end

-- Makes every waiter ask again.
local function wake_all()
  redis.pcall('PUBLISH', key, '0')
end

