-- The twin of concurrency.rs. The key is a sorted set of owners, scored by when each lapses.
local weir = ...
local now, digits = weir.now, weir.digits
local permits = {}

-- Reports the permits as one without an owner, and returns when the last of them lapses.
local function summarise(c)
  if c.used == 0 then
    c.packed = ''
    return nil
  end
  local last = tonumber(redis.call('ZRANGE', KEYS[c.key], '-1', '-1', 'WITHSCORES')[2])
  c.packed = weir.pack({ 0, c.used, last })
  return last
end

local function holds(c, owner)
  local lapses = redis.call('ZSCORE', KEYS[c.key], digits(owner))
  return lapses and now < tonumber(lapses)
end

function permits.load(c)
  c.used = weir.read('ZCOUNT', KEYS[c.key], '(' .. digits(now), '+inf')
  if not c.used then return false end
  return weir.is_whole(summarise(c) or 0)
end

function permits.take(c, _, life, owner)
  redis.call('ZADD', KEYS[c.key], digits(now + life), digits(owner))
  c.used = c.used + 1
end

function permits.refund(c, _, owner)
  if holds(c, owner) then c.used = c.used - 1 end
  redis.call('ZREM', KEYS[c.key], digits(owner))
end

function permits.renew(c, owner)
  local held = holds(c, owner)
  if held then c.used = c.used - 1 end
  if held or c.used < c.capacity then permits.take(c, 1, c.period, owner) end
end

-- Lapsed permits go last: Redis lets a script that has written anything go on past `maxmemory`.
function permits.save(c)
  redis.call('ZREMRANGEBYSCORE', KEYS[c.key], '-inf', digits(now))
  local last = summarise(c)
  if last then redis.call('PEXPIRE', KEYS[c.key], weir.expiry(c, last)) end
end

return permits
