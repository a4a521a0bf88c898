-- One attempt for an owner that the caller has named. The attempt waits, and is granted, under its own id like any
-- other. The hold then passes to the named owner's id, where other processes find it.
-- Takes: what `acquire` takes; ARGV[6] = the named owner's id; ARGV[7] = what to do about a hold of that owner's:
--        'join' it, 'wait' for its end, or 'resume' it and take nothing else.
-- Replies: those of `acquire`, but a grant is 'granted <token> 1 - <ms left>'.
--
-- A cancelled attempt may free only a hold that it has made and that nobody has joined, so marks record both.
local lease, named, mode = tonumber(ARGV[4]), ARGV[6], ARGV[7]

local function acquire()
  --include acquire
end

-- Gives up a hand-off that the attempt has no use for.
local function give_back()
  if not primitive.token_of(owner, want) then return end
  primitive.remove(owner)
  after_release()
end

redis.call('ZREM', deadlines_key, '') -- Once a script has written, Redis lets it go on at maxmemory.
drop_expired()
local token = not primitive.inspect() and not is_buried(owner) and primitive.token_of(named, want)
local is_maker = token and is_buried(owner .. ' made ' .. token)

if token and (is_maker or mode ~= 'wait') then
  if lease == 0 then return 'handed' end
  local left = math.max(primitive.ttl_of(named), mode == 'resume' and 1 or lease)
  if not is_maker then bury(named .. ' joined ' .. token, left) end
  primitive.set_ttl(named, want, left)
  local was_first = first_in_line() == entry
  redis.call('ZREM', queue_key, entry)
  redis.call('ZREM', deadlines_key, entry)
  give_back()
  if was_first then wake(first_in_line()) end
  return 'granted ' .. token .. ' 1 - ' .. digits(left)
end
if mode == 'resume' then return 'refused -1' end

-- A semaphore may have room beside the owner's hold, but an owner has only one.
if token then
  give_back()
  primitive.has_room = function() return false end
end

local reply = acquire()
token = reply:match('^granted (%d+)')
if not token then return reply end
bury(owner .. ' made ' .. token, lease)
-- The named owner comes first, so that the name is never free in between.
primitive.add(named, want, holder, token, lease)
primitive.remove(owner)
return 'granted ' .. token .. ' 1 - ' .. digits(lease)
