-- One attempt to take the name.
-- Takes: `queue`; ARGV[4] = the lease in ms, or 0 for a heartbeat, which keeps the place but never confirms a hold;
--        ARGV[5] = the id of a write hold that this reader already has, if any.
-- Replies: 'granted <token>', and after a hand-off ' 1 <the id of the next in line>';
--          'handed', if a heartbeat finds that it is the caller's turn; 'other <occupant>';
--          or 'refused <ms until it is worth asking again, or -1> <a holder's id> <when the place ends>', and from the
--          next line on that holder.
local ttl, writer = tonumber(ARGV[4]), ARGV[5]
local claims = ttl > 0

local other = primitive.inspect()
if other then return 'other ' .. other end
drop_expired()
if is_buried(owner) then return 'refused -1' end

local function grant()
  local token = next_token()
  primitive.add(owner, want, holder, token, ttl)
  redis.call('ZREM', queue_key, entry)
  redis.call('ZREM', deadlines_key, entry)
  return 'granted ' .. token
end

local token, first = primitive.token_of(owner, want), nil
if not token then
  if claims and writer and primitive.token_of(writer, 'write') then return grant() end
  local served
  served, first = hand_off(first_in_line())
  if served and first then wake_before_expiry(first, (primitive.blocker())) end
  token = served and primitive.token_of(owner, want)
end

-- The caller is a holder already: it was handed the lock, or this request has run before.
if token then
  if not claims then return 'handed' end
  -- The first claim sets the lease exactly, and a repeated one never shortens it. Both write, so that WAIT covers them.
  local is_first_claim = redis.call('ZREM', deadlines_key, entry) == 1
  primitive.set_ttl(owner, want, is_first_claim and ttl or math.max(ttl, primitive.ttl_of(owner)))
  local behind = is_first_claim and first_in_line()
  wake_before_expiry(behind, ttl)
  return 'granted ' .. token .. (behind and ' 1 ' .. behind:match('^%S+') or '')
end

local pause = pause_left()
if not first and not pause and primitive.has_room(want) then
  return claims and grant() or 'handed'
end

if place > 0 then join() end
local left, blocker = primitive.blocker()
local process = blocker and primitive.holder_of(blocker)
if left == -2 or (pause and primitive.has_room(want)) then left = pause or 0 end
-- Only the first in line needs to wake when a holder expires.
if first and first ~= entry then left = -1 end
return 'refused ' .. digits(left) .. ' ' .. (blocker or '') .. ' ' .. digits(now + place) .. '\n' .. (process or '')
