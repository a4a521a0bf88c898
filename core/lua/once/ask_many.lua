-- Tells several callers of one key its result, or that it is still running, with one copy of the reply.
-- Takes: KEYS = the record; ARGV = those of `once/acquire` but the first, then every caller's owner id.
-- Replies: a digit for each caller, all 1 or all 0, and ' done <result>' or the refusal of `once/acquire`.
local record = redis.pcall('HMGET', KEYS[1], 'format', 'fingerprint', 'state', 'owner', 'deadline', 'content', 'holder',
  'provisional')
local fingerprint, content = ARGV[2]:match('^%d %d+ ([^ ,]+),?(%S*)')
local has_content = content ~= '' and record[6]
local reply
if record[1] == '1' and (has_content and record[6] or record[2]) == (has_content and content or fingerprint) then
  local clock = redis.call('TIME')
  local left = (record[5] or 0) - clock[1] * 1000 - math.floor(clock[2] / 1000)
  local state = record[8] == '1' and 'running' or record[3]
  if state == 'done' then
    reply = 'done ' .. redis.call('HGET', KEYS[1], 'result')
  elseif state == 'running' and left >= 0 then
    reply = string.format('refused %.0f %s\n%s', left, record[4], record[7] or '')
    for i = 8, #ARGV do reply = ARGV[i] ~= record[4] and reply end
  end
end
return (reply and '1' or '0'):rep(#ARGV - 7) .. ' ' .. (reply or '')
