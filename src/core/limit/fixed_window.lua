-- The twin of fixed_window.rs.
local weir = ...
local now, is_whole, pack, unpack_from = weir.now, weir.is_whole, struct.pack, struct.unpack
local window = {}

-- The twin of Boundaries::first_after in calendar.rs.
local function first_boundary_after_now(period, start, finish, following)
  if now < start then return start - math.floor((start - now - 1) / period) * period end
  if now < finish then return finish end
  if now < following then return following end
  return following + (math.floor((now - following) / period) + 1) * period
end

function window.load(c)
  local packed = weir.get(c, 16)
  c.ends = now
  if not packed then return packed == false end
  local used, ends = unpack_from('<dd', packed)
  if not (is_whole(used) and is_whole(ends)) then return false end
  if now < ends then c.used, c.ends = used, ends end
  return true
end

function window.take(c, units, life)
  if c.used == 0 then
    c.ends = c.detail_count == 1 and now + life or first_boundary_after_now(c.period, weir.details(c))
  end
  c.used = c.used + units
end

function window.refund(c, units, receipt)
  if receipt == c.ends then c.used = math.max(c.used - units, 0) end
end

function window.save(c)
  weir.save(c, pack('<dd', c.used, c.ends), c.ends)
end

return window
