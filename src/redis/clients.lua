-- What the script keeps about a client beside its counters: a ban, a limit of its own, and the
-- values of its key. The driver builds this only for an item that has one of them.
local weir, OPS, STATUSES = ...
local now, read, keys, items = weir.now, weir.read, KEYS, ARGV[1]
local pack, unpack_from, band = struct.pack, struct.unpack, bit.band
local HAS_BAN, BANS_ON_REFUSAL, HAS_LIMIT, HAS_LABEL = 2, 4, 8, 16
local UNLIMITED, NO_LIMIT = 1e12 + 1, pack('<ddd', 0, 0, 0)
local clients = {}

-- Takes these keys off the end of the item's, and gives the position after their arguments.
function clients.read(c, position)
  local function key_for(flag)
    if band(c.flags, flag) == 0 then return false end
    c.last_key = c.last_key - 1
    return keys[c.last_key + 1]
  end
  c.label_key = key_for(HAS_LABEL)
  c.limit_key = key_for(HAS_LIMIT)
  c.ban_key = key_for(HAS_BAN)
  -- An earlier item of its shape may have had a limit of its own.
  c.usual_limit, c.usual_capacity = c.usual_limit or c.limit, c.usual_capacity or c.capacity
  c.limit, c.capacity = c.usual_limit, c.usual_capacity
  c.expires, c.own_limit = 0, c.limit_key and NO_LIMIT or ''
  if c.label_key then c.label, position = unpack_from('<Hc0', items, position) end
  return position
end

-- A ban ends with a fresh allowance, but permits stay with their holders.
local function ban(c, ends)
  if not c.algorithm.renew then weir.clear(c) end
  c.status, c.packed, c.changed = STATUSES.BANNED, pack('<d', ends), false
  redis.call('SET', c.ban_key, c.packed, 'PX', weir.expiry(c, ends))
end

local function check_ban(c)
  local packed = read('GET', c.ban_key)
  if packed == false then return nil end
  local ends = packed and #packed == 8 and unpack_from('<d', packed)
  if not ends or not weir.is_whole(ends) then return STATUSES.BAD_KEY end
  if ends <= now then return nil end
  c.packed = packed
  return STATUSES.BANNED
end

local function check_limit(c)
  local packed = read('GET', c.limit_key)
  if packed ~= false then
    if not packed or #packed < #NO_LIMIT then return STATUSES.BAD_KEY end
    local limit, capacity, ends = unpack_from('<ddd', packed)
    local is_sound = weir.is_whole(limit) and weir.is_whole(capacity) and weir.is_whole(ends)
    if not is_sound or limit >= UNLIMITED or capacity > UNLIMITED then return STATUSES.BAD_KEY end
    if now < ends then
      c.own_limit = string.sub(packed, 1, #NO_LIMIT)
      -- No algorithm runs with a limit of 0, so what was admitted earlier settles under the old one.
      if limit > 0 or c.op == OPS.TAKE then c.limit, c.capacity = limit, capacity end
    end
  end
  if c.limit == 0 then return c.op == OPS.TAKE and STATUSES.NO_ROOM or STATUSES.UNUSED end
  return c.limit == UNLIMITED and STATUSES.UNUSED or nil
end

-- Gives a status if the counter need not be read.
function clients.check(c)
  local by_limit = c.limit_key and check_limit(c)
  return c.ban_key and check_ban(c) or by_limit
end

-- Starts any ban that the item calls for, in place of its own change.
function clients.punish(c)
  if c.status == STATUSES.NO_ROOM then
    if band(c.flags, BANS_ON_REFUSAL) ~= 0 then ban(c, now + c.ban_for) end
  elseif c.status == STATUSES.DONE and c.op == OPS.BAN then
    if c.mark > now then ban(c, math.min(c.mark, now + c.ban_for)) end
  elseif c.status == STATUSES.DONE and c.op == OPS.CONFIRM and c.used + c.units >= c.capacity then
    ban(c, now + c.ban_for)
  end
end

-- The label outlives all of the client's keys. It runs a little ahead, to be written seldom.
function clients.finish(c)
  if c.label_key and c.expires > now then
    local stored = read('GET', c.label_key)
    if not stored or #stored < 8 or unpack_from('<d', stored) < c.expires then
      local ends = c.expires + math.min((c.expires - now) / 4, 3600e6)
      redis.call('SET', c.label_key, pack('<d', ends) .. c.label, 'PX', weir.expiry(c, ends))
    end
  end
  c.packed = c.packed .. c.own_limit
end

return clients
