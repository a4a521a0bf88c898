-- Frees the name or, given a token, only the hold that has it.
local function force()
  local token = ARGV[5]
  local other = kind.inspect()
  if other then return 'other ' .. other end

  local found = false
  for _, held in ipairs(kind.holders()) do
    if token == '' or held.token == token then
      -- A hash of counters can pass for a lock; only a client's id is proof enough to delete.
      if held.id and not held.id:find('^%x+%-%x+%-%x+%-%x+%-%x+:') then return 'other hash' end
      if token ~= '' then kind.remove(held.id, held.side) end
      found = true
    end
  end
  if not found then return 'gone' end
  if token == '' then kind.clear() end
  prune()
  pass_on()
  return 'released'
end

