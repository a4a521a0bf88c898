-- Ends a run. A runner past its deadline is still the owner until somebody takes over.
-- Takes: `once/record`; ARGV[5] = how many ms a tombstone is to last, or 0; ARGV[6] to ARGV[8] = `ending`, `result`, `error_type`.
-- Replies: 'released', or 'gone' if the run is not the caller's.
local tombstone, ending, result, error_type = tonumber(ARGV[5]), ARGV[6], ARGV[7], ARGV[8]

redis.call('ZREMRANGEBYSCORE', deadlines_key, 0, digits(now)) -- Once a script has written, Redis lets it go on at maxmemory.
bury(owner, tombstone)
local record = read_record()
if not record or record.owner ~= owner then return 'gone' end

end_run(record, ending, result, error_type)
return 'released'
