-- The key has been deleted above, so only the queue is left to see to.
if is_freed then
  redis.call('ZREM', deadlines_key, entry)
  prune()
  pass_on()
  return 'released'
end

