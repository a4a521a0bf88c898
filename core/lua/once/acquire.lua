-- Starts a run, or says why not. `want` is the fingerprint's digest. Checking and taking over are one step.
-- Takes: `once/record`; ARGV[4] = the lease in ms, or 0 to ask without starting; ARGV[5] = how many ms the result is
--        to be kept; ARGV[6] = 1 to run again after an unknown outcome.
-- Replies: 'granted <token> <attempt>'; 'handed', if it could have started; 'done <result>'; 'unstorable'; 'unknown';
--          'mismatch'; 'other <occupant>'; or 'refused <ms until the runner expires, or -1> <its id>', and from
--          the next line on the runner.
local ttl, keep, retries = tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6] == '1'
local claims = ttl > 0
-- An HTTP request has a second digest, of its content. Version 0.1 neither writes nor reads that one.
local fingerprint, content = want:match('^([^,]+),?(.*)$')

if is_buried(owner) then return 'refused -1' end
local record, other = read_record()
if other then return 'other ' .. other end

if record then
  local stored_content = content ~= '' and redis.call('HGET', key, 'content')
  if (stored_content or record.fingerprint) ~= (stored_content and content or fingerprint) then return 'mismatch' end
  if record.state == 'done' then return 'done ' .. redis.call('HGET', key, 'result') end
  if record.state == 'unstorable' then return 'unstorable' end
  if record.owner ~= owner then
    if record.deadline >= now then
      return 'refused ' .. digits(record.deadline - now) .. ' ' .. record.owner .. '\n' .. record.holder
    end
    if not retries then
      local error_type = redis.call('HGET', key, 'error')
      return error_type and 'unknown ' .. error_type or 'unknown'
    end
  end
end
if not claims then return 'handed' end

if record and record.owner == owner then
  set_deadline(math.max(record.deadline, now + ttl), keep)
  return 'granted ' .. record.token .. ' ' .. digits(record.attempt)
end

local token, attempt = next_token(), digits(record and record.attempt + 1 or 1)
redis.call('HSET', key, 'format', '1', 'fingerprint', fingerprint, 'state', 'running', 'attempt', attempt,
  'owner', owner, 'token', token, 'holder', holder, 'keep', digits(keep))
if content ~= '' then redis.call('HSET', key, 'content', content) end
set_deadline(now + ttl, keep)
return 'granted ' .. token .. ' ' .. attempt
