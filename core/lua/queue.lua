-- The first-come queue, and handing the lock to those in it.
-- Takes: `common` and a `primitive`.
-- Gives: `entry`, which stands for the caller in the queue, and the functions below.
--
-- `queue` orders the entries, and `deadlines` says when each one's place runs out. An entry that is only in `deadlines`
-- has been handed the lock and has not claimed it. One that is only in `queue` is dropped when it reaches the front.
local entry = owner .. ' ' .. want .. ' ' .. holder

-- A hand-off never leaves the key free, so other libraries could starve. After STREAK_MS of hand-offs, watchlock grants
-- nothing for a pause. The long one allows for a round trip to a busy JVM, and is used only while Redisson is waiting.
local STREAK_MS, PAUSE_MS, LONG_PAUSE_MS = 250, 5, 100
local MOST_SERVED = 128

local function drop_expired()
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

-- Puts the caller at the back of the queue, or extends the place that it has. Its score is the time in µs, and a half:
-- that tells it from a score that version 0.1.0 has left, which is no time.
local function join()
  if not redis.call('ZSCORE', queue_key, entry) then
    local last = redis.call('ZRANGE', queue_key, -1, -1, 'WITHSCORES')[2]
    redis.call('ZADD', queue_key, digits(math.max(math.floor(last or 0) + 1, now_us)) .. '.5', entry)
  end
  redis.call('ZADD', deadlines_key, digits(now + place), entry)
  keep_for(queue_key, place)
  keep_for(deadlines_key, place)
end

-- Makes a waiter ask again or, given `grant` (" <token> <deadline>"), tells it that it has been handed the lock.
local function wake(waiter, grant)
  if not waiter or waiter == entry then return end
  local client, number = waiter:match('^([^:]+):(%d+) ')
  local message = number .. (grant or '')
  -- Where a script may publish only in its own slot, all of the name's waiters are told, and one knows its id.
  if not tonumber(redis.pcall('PUBLISH', prefix .. 'watchlock:wake:' .. client, message)) then
    redis.pcall('PUBLISH', queue_key, client .. ':' .. message)
  end
end

-- The first waiter sleeps until its next heartbeat, which is within a third of what is left of its place. If a holder
-- may expire sooner, in `left` ms, the waiter has to ask now to learn of it.
local function wake_before_expiry(waiter, left)
  local deadline = waiter and left >= 0 and redis.call('ZSCORE', deadlines_key, waiter)
  if deadline and left * 3 < deadline - now then wake(waiter) end
end

-- Hands the lock to the waiters from `waiter` on, while there is room. Gives whether any got it, and who is first now.
-- After MOST_SERVED the next waiter is woken, and its attempt goes on, so that no script blocks Redis for long.
local function hand_off(waiter)
  local served, grant = {}, nil
  while waiter do
    local id, wanted, process = waiter:match('^(%S+) (%S+) (.*)$')
    local deadline = redis.call('ZSCORE', deadlines_key, waiter)
    if deadline and (not primitive.has_room(wanted) or (not served[1] and pause_left())) then break end
    if #served >= MOST_SERVED and waiter ~= entry then
      wake(waiter)
      break
    end
    if deadline then
      local token = next_token()
      primitive.add(id, wanted, process, token, deadline - now)
      served[#served + 1], grant = waiter, ' ' .. token .. ' ' .. digits(deadline)
    end
    redis.call('ZREM', queue_key, waiter)
    waiter = first_in_line()
  end
  -- Waiters are told last: while one is in the queue, a later script may give it another token. A crowd has to claim
  -- its full leases before it begins, since it could not count on renewing them all within what is left of its places.
  for _, each in ipairs(served) do wake(each, not served[2] and grant or nil) end
  return served[1] ~= nil, waiter
end

-- The mark '!run' has the start of the streak as a negative score, so that `drop_expired` leaves it alone.
local function streak_is_over()
  local start = redis.call('ZSCORE', deadlines_key, '!run')
  if start then return math.abs(now + start) >= STREAK_MS end
  redis.call('ZADD', deadlines_key, digits(-now), '!run')
  keep_for(deadlines_key, STREAK_MS)
  return false
end

-- Serves the queue, or else other libraries, once a holder has left.
local function after_release()
  local waiter = first_in_line()
  if not waiter then
    redis.call('ZREM', deadlines_key, '!run')
    return primitive.notify_redisson()
  end
  if primitive.is_shared_with_redisson and primitive.has_room('write') and streak_is_over() then
    -- Our own waiters listen both on Redisson's channel and on one named like the queue, so any surplus is Redisson's.
    local listeners, ours = primitive.notify_redisson(), tonumber(redis.pcall('PUBLISH', queue_key, ''))
    local pause = ours and listeners > ours and LONG_PAUSE_MS or PAUSE_MS
    redis.call('ZADD', deadlines_key, digits(now + pause), '!pause', digits(-now - pause), '!run')
    keep_for(deadlines_key, pause)
    return wake(waiter)
  end
  local _, first = hand_off(waiter)
  if first then wake_before_expiry(first, (primitive.blocker())) end
end

