-- The first-come queue. A waiter is the entry "<owner> <want> <holder>": the queue orders entries, and
-- `deadlines` says when each place runs out. An entry with a deadline but no place has been handed the lock
-- and has not claimed it. Members of `deadlines` that begin with '!' are marks, not entries.
local entry = owner .. ' ' .. want .. ' ' .. holder

-- Hand-offs never leave the key free, so other libraries get this pause after each run of them.
-- It is long enough for a round trip to a busy JVM only while one is known to be waiting.
local RUN_MS, PAUSE_MS, LONG_PAUSE_MS = 250, 5, 100

local function prune()
  local expired = redis.call('ZRANGEBYSCORE', deadlines_key, 0, digits(now))
  for _, member in ipairs(expired) do redis.call('ZREM', queue_key, member) end
  if expired[1] then redis.call('ZREMRANGEBYSCORE', deadlines_key, 0, digits(now)) end
end

local function first_in_line()
  return redis.call('ZRANGE', queue_key, 0, 0)[1]
end

local function pause_left()
  local pause_end = redis.call('ZSCORE', deadlines_key, '!pause')
  return pause_end and pause_end - now
end

local function join()
  if not redis.call('ZSCORE', queue_key, entry) then
    local last = redis.call('ZRANGE', queue_key, -1, -1, 'WITHSCORES')[2]
    redis.call('ZADD', queue_key, digits((last or 0) + 1), entry)
  end
  redis.call('ZADD', deadlines_key, digits(now + place), entry)
  keep_for(queue_key, place)
  keep_for(deadlines_key, place)
end

-- Without `terms` this only makes the waiter ask again. Those of a hand-off are its token and its deadline.
local function wake(waiter, terms)
  if not waiter or waiter == entry then return end
  local client, number = waiter:match('^([^:]+):(%d+) ')
  redis.pcall('PUBLISH', prefix .. 'watchlock:wake:' .. client, number .. (terms or ''))
end

-- Only the first in line is told when a holder expires. It has to ask now if that may be before its next
-- heartbeat, which comes within a third of what is left of its place.
local function warn_of_expiry(waiter, left)
  local deadline = waiter and left >= 0 and redis.call('ZSCORE', deadlines_key, waiter)
  if deadline and left * 3 < deadline - now then wake(waiter) end
end

-- Hands the lock to the waiters from the first on, for as long as they fit. Returns whether any did, and who is first now.
local function serve(waiter)
  local served = false
  while waiter do
    local id, side, who = waiter:match('^(%S+) (%S+) (.*)$')
    local deadline = redis.call('ZSCORE', deadlines_key, waiter)
    if deadline and (not kind.fits(side) or (not served and pause_left())) then return served, waiter end
    if deadline then
      local token = next_token()
      kind.add(id, side, who, token, deadline - now)
      wake(waiter, ' ' .. token .. ' ' .. digits(deadline))
      served = true
    end
    redis.call('ZREM', queue_key, waiter)
    waiter = first_in_line()
  end
  return served, nil
end

-- The start of the current run is kept as a negative score, which pruning leaves alone.
local function run_is_over()
  local start = redis.call('ZSCORE', deadlines_key, '!run')
  if start then return math.abs(now + start) >= RUN_MS end
  redis.call('ZADD', deadlines_key, digits(-now), '!run')
  keep_for(deadlines_key, RUN_MS)
  return false
end

-- What follows a holder's leaving.
local function pass_on()
  local waiter = first_in_line()
  if not waiter then
    redis.call('ZREM', deadlines_key, '!run')
    return kind.announce()
  end
  if kind.is_shared_with_others and kind.fits('write') and run_is_over() then
    -- Our own waiters also listen on a channel named like the queue, so any further listeners are Redisson's.
    local listeners, ours = kind.announce(), tonumber(redis.pcall('PUBLISH', queue_key, ''))
    local pause = ours and listeners > ours and LONG_PAUSE_MS or PAUSE_MS
    redis.call('ZADD', deadlines_key, digits(now + pause), '!pause', digits(-now - pause), '!run')
    keep_for(deadlines_key, pause)
    return wake(waiter)
  end
  local _, first = serve(waiter)
  if first then warn_of_expiry(first, (kind.blocker())) end
end

