-- What `force` needs in order to settle a record.
-- Takes: `once/record`; ARGV[7] = 1 to settle it even if its outcome is not unknown; ARGV[8] = the result to store,
--        or none to forget it.
-- Gives: `list_holds` and `free`, which returns what the client needs in order to put a result back:
--        ' <token> <attempt> <keep> <fingerprint>'.
local function list_holds()
  local record, other = read_record()
  return { record and (ARGV[7] == '1' or is_unknown(record)) and record or nil }, other
end

local function free(records)
  local record = records[1]
  if ARGV[8] then finish(record, 'done', ARGV[8], 'owner', '') else redis.call('DEL', key) end
  -- For as long as the runner's client may put the record back: its `JOURNAL_LIFETIME`.
  keep_for(token_key, 600000)
  wake_all()
  if not ARGV[8] then return end
  -- The token is the one that `force` has just drawn, so that the result wins over what the runner puts back.
  local content = redis.call('HGET', key, 'content')
  return ' ' .. table.concat({ digits(last_token()), digits(record.attempt), digits(record.keep), record.fingerprint }, ' ')
    .. (content and ',' .. content or '')
end

