-- Reads what `note` has written.
-- Takes: `common`; the key `notes`, just before the queue.
-- Gives: `MOST_LISTED` and `with_notes`.
local MOST_LISTED = 1000

-- Joins the lines of a status, and adds "note <ms until it expires> <note>" for each note, the newest last.
local function with_notes(lines)
  local notes = redis.call('ZRANGE', KEYS[#KEYS - 3], -MOST_LISTED, -1, 'WITHSCORES')
  for i = 1, #notes, 2 do
    local left = notes[i + 1] - now
    if left > 0 then lines[#lines + 1] = 'note ' .. digits(left) .. ' ' .. notes[i] end
  end
  return table.concat(lines, '\n')
end

