-- The twin of bounded_bucket.rs. The bucket and the window are each an item of their own.
local weir = ...
local now = weir.now
local TOKEN_BUCKET, SLIDING_WINDOW, NO_STEPS = 1, 3, { 0, 0 }
local buckets, logs = weir.algorithm(TOKEN_BUCKET), weir.algorithm(SLIDING_WINDOW)
local bounded = { bursts = true }

local function count(c)
  local window_binds = c.detail == 1 and c.capacity == c.limit
  c.used = math.max(c.bucket.used, window_binds and c.log.used or 0)
end

local function steps(c)
  return weir.pack(c.log.used > 0 and c.log.state or NO_STEPS)
end

function bounded.load(c)
  if not c.bucket then
    local whole = { __index = c }
    c.bucket, c.log = setmetatable({}, whole), setmetatable({}, whole)
  end
  local bucket, log = c.bucket, c.log
  bucket.key, bucket.used, bucket.packed, bucket.changed = c.key, 0, '', false
  log.key, log.packed = c.key + 1, ''
  if not (buckets.load(bucket) and logs.load(log)) then return false end
  if log.packed == '' and bucket.packed ~= '' then
    local units, _, at = struct.unpack('<ddd', bucket.packed)
    if units > 0 and now < at + c.period then logs.take(log, units, at + c.period - now) end
  end
  count(c)
  c.changed, c.packed = bucket.changed, c.used > 0 and buckets.pack(bucket) .. steps(c) or ''
  return true
end

function bounded.take(c, units, life)
  buckets.take(c.bucket, units)
  logs.take(c.log, units, life)
  count(c)
end

function bounded.refund(c, units, receipt)
  buckets.refund(c.bucket, c.bucket.epoch <= receipt - c.period and units or 0, c.bucket.epoch)
  logs.refund(c.log, units, receipt)
  count(c)
end

-- The window's key outlives the bucket's, or the bucket would seed it again.
function bounded.save(c)
  local bucket, log, packed = c.bucket, c.log, steps(c)
  buckets.save(bucket)
  local ends = math.max(bucket.used > 0 and bucket.expires or 0, log.state[#log.state] or 0)
  log.used = c.used
  weir.save(log, packed, ends)
  c.expires, c.packed = ends, c.used > 0 and buckets.pack(bucket) .. packed or ''
end

return bounded
