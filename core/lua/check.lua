-- Looks for the field that shows a hold, of any primitive. It only reads, and its word ends no hold.
-- Takes: `short`; the key; ARGV = the field, and the value that it has to have or '' for any.
-- Replies: 'held' or 'gone'.
local found = try('HGET', KEYS[1], ARGV[1])
return type(found) == 'string' and (ARGV[2] == '' or found == ARGV[2]) and 'held' or 'gone'
