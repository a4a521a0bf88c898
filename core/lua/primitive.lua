-- What the lock, the read/write lock and the semaphore have in common.
-- Takes: `common`.
-- Gives: `redisson_name`, `publish_to_redisson`, and the table `primitive`, which each of the three fills in:
--   inspect()                         what else the key holds, or nil. It has to be called before the others
--   token_of(id, want)                the token, if `id` is a holder
--   has_room(want)                    whether one more holder may enter now
--   add(id, want, holder, token, ttl), remove(id), clear()
--   set_ttl(id, want, ttl), ttl_of(id), set_count(id, want, count)
--   blocker()                         the ms until a holder expires (-1: never; -2: there is none), and its id
--   holder_of(id)                     the process and label of the holder that `blocker` gave
--   holders()                         a list of { id, want, count, token, ttl, holder }
--   describe()                        the kind and the permits, for `status`
--   notify_redisson()                 tells Redisson's waiters of a release, and gives how many clients listened
--   is_shared_with_redisson
local primitive = {}

-- Redisson's spelling of the key within the names of its channels and helper keys.
local redisson_name = key:find('{', 1, true) and key or '{' .. key .. '}'

-- An ACL may refuse publishing; waiters then learn of a release by asking again. Gives how many clients listened.
local function publish_to_redisson(stem, message)
  local channel, on_cluster, spares_nodes = stem .. redisson_name, flags ~= '0', flags == '4'
  --include short/publish
  return math.max(tonumber(plain) or 0, sharded or 0)
end

