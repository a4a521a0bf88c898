-- One attempt. With a `ttl` of 0 it is a heartbeat, which keeps the place but never confirms a hold.
-- `writer` is the write hold that a reader already has.
local ttl, writer = tonumber(ARGV[4]), ARGV[5]
local claims = ttl > 0

local other = kind.inspect()
if other then return 'other ' .. other end
prune()
if is_buried(owner) then return 'refused -1' end

local function grant()
  local token = next_token()
  kind.add(owner, want, holder, token, ttl)
  redis.call('ZREM', queue_key, entry)
  redis.call('ZREM', deadlines_key, entry)
  return 'granted ' .. token
end

local token, first = kind.token_of(owner, want), nil
if not token then
  if claims and writer and kind.token_of(writer, 'write') then return grant() end
  local served
  served, first = serve(first_in_line())
  if served and first then warn_of_expiry(first, (kind.blocker())) end
  token = served and kind.token_of(owner, want)
end

if token then
  if not claims then return 'handed' end
  -- The first claim sets the lease exactly; a repeated one never shortens it. Both write, for WAIT to cover.
  local is_first_claim = redis.call('ZREM', deadlines_key, entry) == 1
  kind.set_ttl(owner, want, is_first_claim and ttl or math.max(ttl, kind.ttl_of(owner)))
  if is_first_claim then warn_of_expiry(first_in_line(), ttl) end
  return 'granted ' .. token
end

local pause = pause_left()
if not first and not pause and kind.fits(want) then
  return claims and grant() or 'handed'
end

if place > 0 then join() end
local left, blocker = kind.blocker()
if left == -2 or (pause and kind.fits(want)) then left = pause or 0 end
if first and first ~= entry then left = -1 end
return 'refused ' .. digits(left) .. ' ' .. (blocker or '') .. ' ' .. digits(now + place)
