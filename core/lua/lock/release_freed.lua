-- `release_idle` has deleted the key, which is how `kind` takes it to be until it inspects. Only the queue is left.
if is_freed then
  redis.call('ZREM', deadlines_key, entry)
  prune()
  pass_on()
  return 'released'
end

