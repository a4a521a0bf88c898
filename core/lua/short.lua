-- For the short paths, which serve a name that nobody else wants in as few commands as can be.
-- Gives: `call`, `try` and the functions below.
local KEYS, ARGV, call, try = KEYS, ARGV, redis.call, redis.pcall

-- The time in µs, as text. Redis gives its two parts as text, and Dragonfly as integers.
local clock
local function clock_token()
  clock = clock or call('TIME')
  local token = clock[1] .. clock[2]
  return #token == 16 and token or clock[1] .. ('00000' .. clock[2]):sub(-6)
end

-- Makes a token from the clock a name's last one. If the clock has not passed the last, the long path has to count on.
local function claim_token(token_key, token)
  local last = call('SET', token_key, token, 'PX', '60000', 'GET')
  if not last or (#last == #token and last < token) then return true end
  call('SET', token_key, last, 'PX', string.format('%.0f', 60000 + math.max(0, ((tonumber(last) or 0) - token) / 1000)))
end

-- Tells Redisson's waiters. `details` begins with 1 on a Cluster, where they may listen on a sharded channel.
local function announce(stem, key, message, details)
  local channel = key:find('{', 1, true) and stem .. key or stem .. '{' .. key .. '}'
  try('PUBLISH', channel, message)
  if details:byte() == 49 then try('SPUBLISH', channel, message) end
end

