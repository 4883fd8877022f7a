-- The twin of token_bucket.rs.
local weir = ...
local now, fmod = weir.now, math.fmod
local bucket = {}

-- The quotient and remainder of (a * b + c) / d. The product can pass 2^53, where doubles stop
-- being exact, so a large one is built up from base-64 digits of b. Periods are below 2^45.
local function divide(a, b, c, d)
  local total = a * b + c
  if total < 2 ^ 53 then
    local remainder = fmod(total, d)
    return (total - remainder) / d, remainder
  end
  local a_low = fmod(a, d)
  local quotient, remainder = 0, 0
  for shift = 48, 0, -6 do
    total = remainder * 64 + a_low * (math.floor(b / 2 ^ shift) % 64) + (shift == 0 and c or 0)
    remainder = fmod(total, d)
    quotient = quotient * 64 + (total - remainder) / d
  end
  return quotient + (a - a_low) / d * b, remainder
end

-- The whole units that `span` refills.
function bucket.refill(c, span)
  return (divide(span, c.limit, c.state[2], c.period))
end

function bucket.load(c)
  local s = weir.load(c)
  if not s then return false end
  if #s == 0 then
    c.state = { 0, 0, now, c.limit, now }
    return true
  end
  if #s ~= 5 or s[4] < 1 or s[2] >= c.period then return false end
  c.state = s
  if now > s[3] then
    local whole, progress = divide(now - s[3], s[4], s[2], c.period)
    if whole < s[1] then s[1], s[2] = s[1] - whole, progress else s[1], s[2] = 0, 0 end
    s[3] = now
  end
  c.used, c.changed, s[4] = s[1], s[4] ~= c.limit, c.limit
  return true
end

function bucket.take(c, units)
  if c.used == 0 then c.state[5] = c.state[3] end
  c.used = c.used + units
end

function bucket.refund(c, units, receipt)
  if receipt == c.state[5] then c.used = math.max(c.used - units, 0) end
end

function bucket.save(c)
  local s = c.state
  s[1] = c.used
  weir.save(c, s, s[3] + (c.used * c.period - s[2]) / c.limit)
end

return bucket
