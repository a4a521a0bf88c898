-- Forgets a record, whatever its state.
local function force()
  local record, other = read_record()
  if other then return 'other ' .. other end
  if not record then return 'gone' end
  redis.call('DEL', key)
  wake_all()
  return 'released'
end

