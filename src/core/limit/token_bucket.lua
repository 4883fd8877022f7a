-- The twin of token_bucket.rs.
local weir = ...
local now, fmod, pack, unpack_from = weir.now, math.fmod, struct.pack, struct.unpack
local get, save = weir.get, weir.save
local bucket = { bursts = true }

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
  return (divide(span, c.limit, c.progress, c.period))
end

function bucket.load(c)
  local packed = get(c, 40)
  if not packed then
    c.progress, c.at, c.epoch = 0, now, now
    return packed == false
  end
  local used, progress, at, rate, epoch = unpack_from('<ddddd', packed)
  local is_sound = used % 1 + progress % 1 + at % 1 + rate % 1 + epoch % 1 == 0
    and used >= 0 and progress >= 0 and at >= 0 and rate >= 0 and epoch >= 0
    and used < 2 ^ 53 and progress < c.period and at < 2 ^ 53 and rate < 2 ^ 53 and epoch < 2 ^ 53
  if not is_sound then return false end
  -- Release 0.3.0 could store a rate of 0, which would never refill.
  c.changed, c.rate = rate ~= c.limit, rate > 0 and rate or c.limit
  if now > at then
    rate = c.rate
    local whole = 0
    local total = (now - at) * rate + progress
    if total < c.period then progress = total else whole, progress = divide(now - at, rate, progress, c.period) end
    if whole < used then used = used - whole else used, progress = 0, 0 end
    at = now
  end
  c.used, c.progress, c.at, c.epoch = used, progress, at, epoch
  return true
end

function bucket.take(c, units)
  if c.used == 0 then c.epoch = c.at end
  c.used = c.used + units
end

function bucket.refund(c, units, receipt)
  c.kept_rate = c.packed ~= '' and c.rate
  if receipt == c.epoch then c.used = math.max(c.used - units, 0) end
  if c.used == 0 then c.progress = 0 end
end

function bucket.pack(c)
  return pack('<ddddd', c.used, c.progress, c.at, c.kept_rate or c.limit, c.epoch)
end

function bucket.save(c)
  save(c, bucket.pack(c), c.at + (c.used * c.period - c.progress) / (c.kept_rate or c.limit))
end

return bucket
