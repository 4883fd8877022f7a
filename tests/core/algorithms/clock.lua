-- Stands between the script and Redis, so that the time is whatever the key `now` says and keys
-- expire by it. A key that is written with no expiry, or too short a one, shows in the results.
local real = ...
local now = tonumber(real.call('GET', 'now'))

local function expire(key, amount, unit)
  assert(string.find(amount, '^[1-9]%d*$'), 'an expiry must be a positive whole number')
  real.call('SET', key .. ':expires', string.format('%.0f', now + amount * unit))
  return 1
end

local function call(command, key, ...)
  local arguments = { ... }
  if command == 'TIME' then return { tostring(math.floor(now / 1e6)), tostring(now % 1e6) } end
  if command == 'PEXPIRE' then return expire(key, arguments[1], 1e3) end
  if command == 'SET' then
    expire(key, arguments[3], arguments[2] == 'EX' and 1e6 or 1e3)
    return real.call('SET', key, arguments[1])
  end
  if (command == 'GET' or command == 'ZCOUNT') and real.call('EXISTS', key) == 1 then
    local expires = assert(real.call('GET', key .. ':expires'), 'every key must expire')
    if now >= tonumber(expires) then
      real.call('DEL', key)
    end
  end
  return real.call(command, key, ...)
end

return { call = call, pcall = call }
