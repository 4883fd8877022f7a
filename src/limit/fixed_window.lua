-- The twin of fixed_window.rs.
local weir = ...
local now = weir.now
local window = {}

-- The twin of Boundaries::first_after in calendar.rs.
local function first_boundary_after_now(start, finish, following, period)
  if now < start then return start - math.floor((start - now - 1) / period) * period end
  if now < finish then return finish end
  if now < following then return following end
  return following + (math.floor((now - following) / period) + 1) * period
end

function window.load(c)
  local s = weir.load(c)
  if not s or (#s ~= 0 and #s ~= 2) then return false end
  c.state = (#s == 2 and now < s[2]) and s or { 0, now }
  c.used = c.state[1]
  return true
end

function window.take(c, units, life)
  if c.used == 0 then
    local start, finish, following = weir.calendar(c)
    c.state[2] = finish == 0 and now + life
      or first_boundary_after_now(start, finish, following, c.period)
  end
  c.used = c.used + units
end

function window.refund(c, units, receipt)
  if receipt == c.state[2] then c.used = math.max(c.used - units, 0) end
end

function window.save(c)
  c.state[1] = c.used
  weir.save(c, c.state, c.state[2])
end

return window
