-- The short path of `once/release`: a runner stores its result, and needs no tombstone, on a server
-- that evicts nothing.
-- Takes: `short`, and the keys and arguments of `once/release`, which follows it.
-- Replies: 'released', or goes on to it.
if ARGV[5] == '0' and ARGV[6] == 'done' and ARGV[3]:byte() % 4 == 0 then
  local record = try('HMGET', KEYS[1], 'format', 'owner', 'state', 'keep')
  -- At maxmemory this write is refused, and the long path knows a way.
  if record[1] == '1' and record[2] == ARGV[1] and record[3] == 'running'
    and type(try('HSET', KEYS[1], 'state', 'done', 'result', ARGV[7])) == 'number' then
    call('PEXPIRE', KEYS[1], record[4])
    local channel, message, on_cluster, spares_nodes = KEYS[1], '0', ARGV[3]:byte() == 52, true
    --include short/publish
    return 'released'
  end
end

