-- The record of a `once` key, whose fields docs/reference/formats.md lists.
-- Takes: `common`.
-- Gives: the functions below.

-- The router says whether the server's policy evicts only keys that have a TTL, and whether it is evicting.
local eviction = flags % 4
local spares_lasting_keys, is_evicting = eviction % 2 == 1, eviction >= 2

-- Whether the server has field TTLs, and the user may set them.
local function expire_fields(ttl, ...)
  return not redis.pcall('HPEXPIRE', key, digits(ttl), 'FIELDS', select('#', ...), ...).err
end

-- Follows the last write, since writing a field ends its TTL. A record whose fields expire needs no TTL of its own, and
-- so is out of reach of such a policy.
local function expire_in(ttl)
  redis.call('PEXPIRE', key, digits(ttl))
  local fields = spares_lasting_keys and redis.pcall('HKEYS', key)
  if fields and fields[1] and expire_fields(ttl, unpack(fields)) then redis.pcall('PERSIST', key) end
end

local function time_left()
  local left = redis.call('PTTL', key)
  return left == -1 and redis.pcall('HPTTL', key, 'FIELDS', 1, 'format')[1] or left
end

local function would_be_evicted()
  return is_evicting and not (spares_lasting_keys and expire_fields(1, ''))
end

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
  local ttl = math.max(deadline - now, 0) + keep_unknown
  redis.call('PEXPIRE', key, digits(ttl))
  redis.call('HSET', key, 'deadline', digits(deadline))
  if spares_lasting_keys then expire_in(ttl) end
end

-- Stores what happened, with any further fields.
local function finish(record, state, result, ...)
  redis.call('HSET', key, 'state', state, 'result', result, 'provisional', '0', ...)
  expire_in(record.keep)
end

-- Makes every waiter ask again.
local function wake_all()
  local channel, message, on_cluster, spares_nodes = key, '0', tonumber(flags) >= 4, true
  --include short/publish
end

-- `ending` is done or provisional (with the JSON in `result`), unstorable, failed, interrupted, unused, or undone if no
-- earlier run has had its effect either.
local function end_run(record, ending, result, error_type)
  -- Every client takes a run past its deadline for one that may have had its effect.
  local function leave_unknown(...)
    redis.call('HSET', key, 'deadline', '0', ...)
    expire_in(record.keep_unknown)
  end

  if record.state ~= 'running' then
    -- An earlier copy has stored the result. This one writes too, so that WAIT covers it.
    -- A record that was being put back may have no TTL yet.
    local left = time_left()
    expire_in(left < 0 and record.keep or math.max(left, 1))
  elseif ending == 'done' or ending == 'unstorable' then
    finish(record, ending, result)
  elseif ending == 'provisional' then
    leave_unknown('state', 'done', 'result', result, 'provisional', '1', 'error', error_type)
  elseif ending == 'undone' or (ending == 'unused' and record.attempt == 1) then
    redis.call('DEL', key)
  elseif ending == 'unused' then
    -- The run that is in doubt keeps its token, so that whoever has looked it up can still settle it.
    local previous = redis.call('HMGET', key, 'previous_token', 'previous_holder')
    leave_unknown('owner', '', 'attempt', digits(record.attempt - 1),
      'token', previous[1] or record.token, 'holder', previous[2] or record.holder)
  elseif ending == 'failed' then
    leave_unknown('owner', '', 'error', error_type)
  else
    redis.call('HDEL', key, 'error')
    leave_unknown('owner', '')
  end
  wake_all()
end

