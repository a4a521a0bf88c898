-- Gives up all that the owner has, be it a hold, a hand-off or a place in the queue.
-- `keep` is what is left of the minimum hold.
local keep, tombstone = tonumber(ARGV[4] or 0), tonumber(ARGV[5] or 0)

-- A first write that frees memory lets the rest run at maxmemory.
redis.call('ZREM', deadlines_key, entry)
local was_first = first_in_line() == entry
redis.call('ZREM', queue_key, entry)
prune()
bury(owner, tombstone)
if kind.inspect() then
  if was_first then wake(first_in_line()) end
  return 'gone'
end

local token = kind.token_of(owner, want)
if not token then
  if was_first then
    local _, first = serve(first_in_line())
    wake(first)
  end
  return 'gone'
end

if tonumber(token) >= last_token() then remember_token(tonumber(token)) end
kind.remove(owner, want)
if keep > 0 then
  -- Under another name, so that no late renewal can prolong it.
  kind.add(owner .. '-released', want, holder, token, keep)
  wake(first_in_line())
else
  pass_on()
end
return 'released'
