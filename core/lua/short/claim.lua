-- Makes a token from the clock a name's last one. If the clock has not passed the last, the long path has to count on.
-- Takes: `token` and `token_key`.
-- Gives: `is_claimed`.
local last = call('SET', token_key, token, 'PX', '60000', 'GET')
local is_claimed = not last or (#last == #token and last < token)
if not is_claimed then
  call('SET', token_key, last, 'PX', string.format('%.0f', 60000 + math.max(0, ((tonumber(last) or 0) - token) / 1000)))
end
