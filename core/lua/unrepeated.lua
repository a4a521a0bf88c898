-- A second copy of this request must not throw out whoever came in after the first, so the outcome is remembered.
redis.call('ZREM', deadlines_key, '') -- Lets the rest run at maxmemory.
if is_buried(owner .. ' released') then return 'released' end
if is_buried(owner .. ' gone') then return 'gone' end

local outcome = force()
if not outcome:find('^other') then bury(owner .. ' ' .. outcome, tonumber(ARGV[4])) end
return outcome
