-- Stands between a script and Redis, so that the time is what the last argument says, and keys expire by
-- it. A key that is written with no expiry, or too short a one, shows in the results.
local real = ...
local now = tonumber(ARGV[#ARGV])

local function expire(key, amount, unit)
  assert(string.find(amount, '^[1-9]%d*$'), 'an expiry must be a positive whole number')
  real.call('HSET', 'expiries', key, string.format('%.0f', now + amount * unit))
end

local function call(command, key, ...)
  if command == 'TIME' then return { tostring(math.floor(now / 1e6)), tostring(now % 1e6) } end
  if command == 'SET' then
    local value, unit, amount = ...
    expire(key, amount, unit == 'EX' and 1e6 or 1e3)
    return real.call('SET', key, value)
  elseif command == 'PEXPIRE' then
    expire(key, ..., 1e3)
    return real.call('EXISTS', key)
  elseif (command == 'GET' or command == 'ZCOUNT') and real.call('EXISTS', key) == 1 then
    local expires = assert(real.call('HGET', 'expiries', key), 'every key must expire')
    if now >= tonumber(expires) then real.call('DEL', key) end
  end
  return real.call(command, key, ...)
end

return { call = call, pcall = call, error_reply = real.error_reply }
