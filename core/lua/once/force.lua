-- What `force` needs in order to settle a record.
-- Takes: `once/record`; ARGV[7] = 1 to settle it even if its outcome is not unknown; ARGV[8] = the result to store,
--        or none to forget it.
-- Gives: `list_holds` and `free`.
local function list_holds()
  local record, other = read_record()
  return { record and (ARGV[7] == '1' or is_unknown(record)) and record or nil }, other
end

local function free(records)
  if ARGV[8] then finish(records[1], 'done', ARGV[8], 'owner', '') else redis.call('DEL', key) end
  -- For as long as the runner's client may put the record back.
  keep_for(token_key, 600000)
  wake_all()
end

