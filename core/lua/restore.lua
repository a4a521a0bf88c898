-- Puts back a hold that Redis has forgotten, with its token; or, for one that has ended, removes what a server that is
-- behind still has of it. It hands nothing on, since other holds may have yet to be put back.
-- Takes: `queue`, and the arguments of `restoring`.
-- Replies: 'held' or 'released', followed by ' restored' if that changed anything; 'gone' if the name has been granted
--          since; or 'later' while the hold that this one is under is still missing.
local is_exclusive = want == 'lock' or want == 'write'

redis.call('ZREM', deadlines_key, entry) -- Once a script has written, Redis lets it go on at maxmemory.
redis.call('ZREM', queue_key, entry)
drop_expired()
local has_ended = id .. ' ended ' .. digits(token)
if ttl > 0 and (is_buried(owner) or is_buried(has_ended)) then return 'gone' end
bury(owner, tombstone)
if primitive.inspect() then return 'gone' end

-- Those who hold together come back in any order, so for them a later token that was only restored is no grant.
local own, last = tonumber(primitive.token_of(id, want) or 0), last_token()
local is_overtaken = own ~= token and last > token and (is_exclusive or not is_buried('restored ' .. digits(last)))

if ttl == 0 then
  local is_stale = own > 0 and own <= token
  if min_hold_left > 0 and (own == token or (not is_overtaken and primitive.has_room(want))) then
    primitive.add(id .. '-released', want, holder, digits(token), min_hold_left)
  end
  -- Another process may share a named owner's hold, and not know of its end.
  if id ~= owner then bury(has_ended, RESTORED_MS) end
  if is_exclusive and last < token then remember_token(token) end
  if is_stale then
    primitive.remove(id)
    wake(first_in_line())
    primitive.notify_redisson()
  end
  return is_overtaken and 'gone' or is_stale and 'released restored' or 'released'
end

if is_overtaken then return 'gone' end
if own == token then
  primitive.set_ttl(id, want, math.max(ttl, primitive.ttl_of(id)))
  return 'held'
end
if under ~= '' and not primitive.token_of(under, 'write') then return 'later' end

-- Whatever it could not have held beside had ended before it was granted, if that has a lower token.
local stale = { own > 0 and id or nil }
for _, held in ipairs(primitive.has_room(want) and {} or primitive.holders()) do
  if held.id ~= id and held.id ~= under and (is_exclusive or held.want == 'write') then
    if not held.token or tonumber(held.token) > token then return 'gone' end
    stale[#stale + 1] = held.id
  end
end
if last < token then
  if not is_exclusive then bury('restored ' .. digits(token), RESTORED_MS) end
  remember_token(token)
end
for _, other in ipairs(stale) do primitive.remove(other) end
primitive.add(id, want, holder, digits(token), ttl)
return 'held restored'
