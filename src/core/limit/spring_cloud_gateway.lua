-- The twin of spring_cloud_gateway.rs. Spring keeps two decimal strings: tokens, and a second.
local weir = ...
local digits = weir.digits
local this_second = math.floor(weir.now / 1e6)
local bucket = { bursts = true }

local function read_number(key, if_missing)
  local text = weir.read('GET', key)
  if text == false then return if_missing end
  local number = text and tonumber(text)
  return number and weir.is_whole(math.abs(math.floor(number))) and math.floor(number) or nil
end

local function summarise(c)
  c.packed = c.used == 0 and '' or weir.pack({ c.capacity - c.used, c.state })
end

function bucket.load(c)
  local tokens = read_number(KEYS[c.key], c.capacity)
  local second = read_number(KEYS[c.key + 1], 0)
  if not tokens or not second or second < 0 or second >= 2 ^ 33 then return false end
  c.used = math.max(c.capacity - tokens - math.max(this_second - second, 0) * c.limit, 0)
  c.state = math.max(second, this_second)
  summarise(c)
  return true
end

function bucket.take(c, units)
  c.used = c.used + units
end

function bucket.refund(c, units)
  c.used = math.max(c.used - units, 0)
end

function bucket.save(c)
  -- Spring's expiry, unless that would round to nothing or cut an overdraft short.
  local until_full = c.state - this_second + math.ceil(c.used / c.limit)
  local seconds = math.max(math.floor(2 * c.capacity / c.limit), 1, until_full)
  seconds = digits(math.min(seconds, weir.HORIZON / 1e6))
  redis.call('SET', KEYS[c.key], digits(c.capacity - c.used), 'EX', seconds)
  redis.call('SET', KEYS[c.key + 1], digits(c.state), 'EX', seconds)
  summarise(c)
end

return bucket
