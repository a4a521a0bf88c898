-- Puts back a run that Redis has forgotten, or how it ended. A record with a later token stands.
-- Takes: `once/record` and `restoring`; ARGV[13] to ARGV[16] = the last four arguments of `once/acquire`; and for a run
--        that has ended, ARGV[17] to ARGV[19] = the last three of `once/release`.
-- Replies: those of `restore`.
local keep, keep_unknown, request = ARGV[13], ARGV[14], ARGV[16]
local fingerprint, content = want:match('^([^,]+),?(.*)$')

redis.call('ZREM', deadlines_key, '') -- Once a script has written, Redis lets it go on at maxmemory.
if ttl > 0 and is_buried(owner) then return 'gone' end
if ttl == 0 then bury(owner, tombstone) end
local record, other = read_record()
if other then return 'gone' end

local found = record and tonumber(record.token) or 0
if found > token or (found < token and last_token() > token) then return 'gone' end
if found == token and (record.owner ~= owner or (ttl > 0 and record.state ~= 'running')) then return 'gone' end
local has_ended = found == token and (record.state ~= 'running' or record.deadline == 0)
if found < token then
  -- A run that did nothing leaves the record to the one before it.
  if ttl == 0 and ARGV[17] == 'unused' and (record or attempt == '1') then return 'released' end
  remember_token(token)
  local state = record and record.is_provisional and attempt ~= '1' and 'done' or 'running'
  redis.call('HDEL', key, 'error', 'previous_token', 'previous_holder', 'content', 'request')
  if state == 'running' then redis.call('HDEL', key, 'result', 'provisional') end
  redis.call('HSET', key, 'format', '1', 'fingerprint', fingerprint, 'state', state, 'attempt', attempt,
    'owner', owner, 'token', digits(token), 'holder', holder, 'keep', keep, 'keep_unknown', keep_unknown)
  if content ~= '' then redis.call('HSET', key, 'content', content, 'request', request) end
  record = read_record()
end

if ttl > 0 then
  set_deadline(math.max(record.deadline, now + ttl), keep_unknown)
  return found < token and 'held restored' or 'held'
end
if has_ended and record.is_provisional and ARGV[17] == 'interrupted' then return 'released' end
record.keep, record.keep_unknown = math.max(keep - age, 1), math.max(keep_unknown - age, 1)
end_run(record, ARGV[17], ARGV[18], ARGV[19])
return has_ended and 'released' or 'released restored'
