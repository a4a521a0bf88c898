-- Ends an attempt of `owner/acquire`, and the named owner's hold. That owner may have taken the name anew by the time
-- that this runs, so the hold is known by its token.
-- Takes: what `release` takes; ARGV[6] = the named owner's id; ARGV[7] = the token, or '' to undo the attempt.
-- Replies: those of `release`.
local named, held_token = ARGV[6], ARGV[7]

local function release()
  --include release
end

release()
local token = not primitive.inspect() and primitive.token_of(named, want)
if not token then return 'gone' end
local made, joined = owner .. ' made ' .. token, named .. ' joined ' .. token
if token ~= held_token and (held_token ~= '' or not is_buried(made) or is_buried(joined)) then return 'gone' end

next_token() -- So that a process that shares the hold does not take it for evicted, and put it back.
owner = named
release()
redis.call('ZREM', deadlines_key, '!' .. made, '!' .. joined)
return 'released'
