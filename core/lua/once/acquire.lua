-- Starts a run, or says why not. `want` is the fingerprint's digest. Checking and taking over are one step.
-- Takes: `once/record`; ARGV[4] = the lease in ms, or 0 to ask without starting; ARGV[5], ARGV[6] = for how many ms a
--        result and an unknown outcome are to be kept; ARGV[7] = fail, retry or recover, after an unknown outcome;
--        ARGV[8] = an HTTP request's method and path, or ''.
-- Replies: 'granted <token> <attempt>'; 'handed', if it could have started; 'done <result>'; 'unstorable'; 'unknown';
--          'mismatch'; 'evicting'; 'other <occupant>'; or 'refused <ms until the runner expires, or -1> <its id>', and from
--          the next line on the runner.
local ttl, keep, keep_unknown, if_unknown, request = tonumber(ARGV[4]), ARGV[5], ARGV[6], ARGV[7], ARGV[8]
local claims = ttl > 0
-- An HTTP request has a second digest, of its content, which the records of version 0.1.0 lack.
local fingerprint, content = want:match('^([^,]+),?(.*)$')

if is_buried(owner) then return 'refused -1' end
local record, other = read_record()
if other then return 'other ' .. other end

if record then
  local stored_content = content ~= '' and redis.call('HGET', key, 'content')
  if (stored_content or record.fingerprint) ~= (stored_content and content or fingerprint) then
    -- An HTTP client that follows a redirect sends its key again, and the adapter has to tell that from a misuse.
    local result = request ~= '' and (record.state == 'done' or record.is_provisional) and redis.call('HGET', key, 'result')
    return result and result:sub(1, 12) == '{"redirect":' and 'done ' .. result or 'mismatch'
  end
  if record.state == 'done' then return 'done ' .. redis.call('HGET', key, 'result') end
  if record.state == 'unstorable' then return 'unstorable' end
  if record.owner ~= owner then
    if record.deadline >= now then
      return 'refused ' .. digits(record.deadline - now) .. ' ' .. record.owner .. '\n' .. record.holder
    end
    if record.is_provisional and if_unknown ~= 'recover' then return 'done ' .. redis.call('HGET', key, 'result') end
    if if_unknown == 'fail' then return record.error and 'unknown ' .. record.error or 'unknown' end
  end
end
if not claims then return 'handed' end
if not record and would_be_evicted() then return 'evicting' end

if record and record.owner == owner then
  set_deadline(math.max(record.deadline, now + ttl), keep_unknown)
  return 'granted ' .. record.token .. ' ' .. digits(record.attempt)
end

local token, attempt = next_token(), digits(record and record.attempt + 1 or 1)
if record then
  -- For `once/release` to put back, should this run do nothing.
  redis.call('HSET', key, 'previous_token', record.token, 'previous_holder', record.holder)
  if not record.error then redis.call('HDEL', key, 'error') end
end
redis.call('HSET', key, 'format', '1', 'fingerprint', record and record.fingerprint or fingerprint,
  'state', record and record.is_provisional and 'done' or 'running', 'attempt', attempt,
  'owner', owner, 'token', token, 'holder', holder, 'keep', keep, 'keep_unknown', keep_unknown)
if content ~= '' then redis.call('HSET', key, 'content', content, 'request', request) end
set_deadline(now + ttl, keep_unknown)
return 'granted ' .. token .. ' ' .. attempt
