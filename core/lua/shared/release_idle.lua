-- The short path of a release: the only holder of a read/write lock or semaphore that nobody waits for.
-- Takes: `short`, and the keys and arguments of `shared/leases`. With those of `release` too, it does nothing.
-- Replies: 'released', or goes on to the fragments that follow.
if not ARGV[4] and call('EXISTS', KEYS[5]) == 0 then
  local key, owner, want = KEYS[1], ARGV[1], ARGV[3]:match('^%d %d+ (%S+)')
  local is_semaphore = want ~= 'read' and want ~= 'write'
  local is_alone = try('HLEN', key) == (is_semaphore and 4 or 2) and (want ~= 'read' or not key:find('[{}]'))
  if is_alone and call('HEXISTS', key, want == 'write' and owner .. ':write' or owner) == 1 then
    call('DEL', key, KEYS[2], KEYS[3])
    if want == 'read' then try('DEL', '{' .. key .. '}:' .. owner .. ':rwlock_timeout:1') end
    if not is_semaphore then
      local stem, message, details = 'redisson_rwlock:', '1', ARGV[3]
      --include short/announce
      message = '0'
      --include short/announce
    end
    return 'released'
  end
end

