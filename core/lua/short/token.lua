-- Gives: `token`, the time in µs as text. Redis gives its two parts as text, and Dragonfly as integers.
clock = clock or call('TIME')
local token = clock[1] .. clock[2]
if #token ~= 16 then token = clock[1] .. ('00000' .. clock[2]):sub(-6) end
