-- Ends a run. A runner past its deadline is still the owner until somebody takes over.
-- Takes: `once/record`; ARGV[5] = how many ms a tombstone is to last, or 0; ARGV[6] to ARGV[8] = `ending`, `result`, `error_type`.
-- `ending` is done or provisional (with the JSON in `result`), unstorable, failed, interrupted, unused, or
-- undone if no earlier run has had its effect either.
-- Replies: 'released', or 'gone' if the run is not the caller's.
local tombstone, ending, result, error_type = tonumber(ARGV[5]), ARGV[6], ARGV[7], ARGV[8]

redis.call('ZREMRANGEBYSCORE', deadlines_key, 0, digits(now)) -- Once a script has written, Redis lets it go on at maxmemory.
bury(owner, tombstone)
local record = read_record()
if not record or record.owner ~= owner then return 'gone' end

-- Every client takes a run past its deadline for one that may have had its effect.
local function leave_unknown(...)
  redis.call('HSET', key, 'deadline', '0', ...)
  redis.call('PEXPIRE', key, digits(record.keep_unknown))
end

if record.state ~= 'running' then
  -- An earlier copy has stored the result. This one writes too, so that WAIT covers it.
  redis.call('HSET', key, 'state', record.state)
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
return 'released'
