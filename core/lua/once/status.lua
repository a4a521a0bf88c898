-- Describes the record.
-- Takes: `once/record` and `notes`.
-- Replies: 'other <occupant>'; 'none'; or a line "<state> <attempt> <token> <ms left> <now in microseconds> <owner>", a
--          line for the runner, a line for the type of a failed run's error, and the notes.
local record, other = read_record()
if other then return 'other ' .. other end
if not record then return 'none' end

local state, left, error_type = record.state, record.deadline - now, nil
if state ~= 'running' or left < 0 then left = redis.call('PTTL', key) end
if state == 'running' and record.deadline < now then
  -- A run that died with its process has not cleared its owner, so any error is an earlier run's.
  error_type = record.owner == '' and redis.call('HGET', key, 'error')
  state = error_type and 'failed' or 'crashed'
end
local summary = { state, digits(record.attempt), record.token, digits(left), digits(now_us), record.owner }
return with_notes({ table.concat(summary, ' '), record.holder, ((error_type or ''):gsub('%c', '?')) })
