-- Describes the record.
-- Takes: `once/record` and `notes`.
-- Replies: 'other <occupant>'; 'none'; or a line "<state> <attempt> <token> <ms left> <now in microseconds> <owner>", a
--          line each for the runner, the type of a failed run's error and the HTTP request, and the notes.
local record, other = read_record()
if other then return 'other ' .. other end
if not record then return 'none' end

local state, left = record.state, record.deadline - now
if state ~= 'running' or left < 0 then left = time_left() end
if is_unknown(record) then state = record.error and 'failed' or 'crashed' end

local function as_line(text)
  return ((text or ''):gsub('%c', '?'))
end

local summary = table.concat({ state, digits(record.attempt), record.token, digits(left), digits(now_us), record.owner }, ' ')
return with_notes({ summary, record.holder, as_line(record.error), as_line(redis.call('HGET', key, 'request')) })
