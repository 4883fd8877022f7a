-- The twin of sliding_window.rs. The state is pairs of units and the time they stop counting.
local weir = ...
local now = weir.now
local STEPS = 50
local log = {}

-- Keeps the pairs that still count.
local function keep(c, pairs_read)
  local s, length, used = {}, 0, 0
  for i = 1, #pairs_read, 2 do
    local units, ends = pairs_read[i], pairs_read[i + 1]
    if units > 0 and now < ends then
      s[length + 1], s[length + 2] = units, ends
      length, used = length + 2, used + units
    end
  end
  c.state, c.used = s, used
end

function log.load(c)
  local s = weir.load(c)
  if not s or #s % 2 ~= 0 then return false end
  keep(c, s)
  return true
end

function log.take(c, units, life)
  local s, length = c.state, #c.state
  local width = math.max(math.floor(c.period / STEPS), 1)
  local ends = now + life + width - 1
  ends = ends - math.fmod(ends, width)
  if length > 0 and ends <= s[length] then
    s[length - 1] = s[length - 1] + units
  else
    s[length + 1], s[length + 2] = units, ends
  end
  c.used = c.used + units
end

function log.refund(c, units, receipt)
  local s = c.state
  for i = 2, #s, 2 do
    if s[i] == receipt then s[i - 1] = s[i - 1] - units end
  end
  keep(c, s)
end

function log.save(c)
  weir.save(c, weir.pack(c.state), c.state[#c.state])
end

return log
