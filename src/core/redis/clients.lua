-- What the script keeps about a client beside its counters: a ban, a limit of its own, the limit that
-- the policy last gave it, and the values of its key. The driver builds this only for an item that has
-- one of them. item.rs is the other end.
local weir, OPS, STATUSES = ...
local now, read, is_whole, keys, items = weir.now, weir.read, weir.is_whole, KEYS, ARGV[1]
local pack, unpack_from, band = struct.pack, struct.unpack, bit.band
local SHADOW, HAS_BAN, BANS_ON_REFUSAL, HAS_LIMIT, HAS_LABEL = 1, 2, 4, 8, 16
local LOCKS_OUT, HAS_COPIES, HAS_PLAN, IS_USUAL_PLAN, HAS_BOOKS = 32, 64, 128, 256, 512
local HAS_HOLDS, HAS_TOTAL = 1024, 2048
local UNLIMITED, NO_LIMIT, NO_PLAN = 1e12 + 1, pack('<ddd', 0, 0, 0), pack('<ddd', -1, 0, 0)
local clients = {}

local function has(c, flag)
  return band(c.flags, flag) ~= 0
end

local function last_key(c)
  c.last_key = c.last_key - 1
  return keys[c.last_key + 1]
end

-- Takes these keys off the end of the item's, and gives the position after their arguments.
function clients.read(c, position)
  local flags = c.flags
  local has_copies = band(flags, HAS_COPIES) ~= 0
  c.label_key = band(flags, HAS_LABEL) ~= 0 and last_key(c)
  c.plan_key = band(flags, HAS_PLAN) ~= 0 and last_key(c)
  c.limit_key = band(flags, HAS_LIMIT) ~= 0 and last_key(c)
  c.limit_copy = c.limit_key and has_copies and last_key(c)
  c.ban_key = band(flags, HAS_BAN) ~= 0 and last_key(c)
  c.ban_copy = c.ban_key and has_copies and last_key(c)
  if band(flags, HAS_BOOKS) ~= 0 then
    c.total_key = band(flags, HAS_TOTAL) ~= 0 and last_key(c)
    c.holds_key = band(flags, HAS_HOLDS) ~= 0 and last_key(c)
    c.credit_key = c.limit_key and last_key(c)
    c.history_key, c.book_key = last_key(c), last_key(c)
  end
  -- An earlier item of its shape may have had a limit of its own.
  c.given_limit, c.given_capacity = c.given_limit or c.limit, c.given_capacity or c.capacity
  c.limit, c.capacity, c.overage = c.given_limit, c.given_capacity, false
  c.expires, c.ban_ends, c.own_limit, c.plan = 0, false, c.limit_key and NO_LIMIT or '', ''
  if c.label_key then c.label, position = unpack_from('<Hc0', items, position) end
  if c.total_key then
    c.total_id, c.sequence, c.stated_at, c.stated, c.stated_held, position = unpack_from('<ddddd', items, position)
  end
  return position
end

-- A ban or a limit has a copy under a name that outlasts edits of the rule. That begins with the name of
-- its original, and follows it. Once an edit has renamed the original, the copy holds.
local function copy(c, key, copy_key, value, ends)
  if not copy_key or has(c, SHADOW) or c.op == OPS.LOOK then return end
  if not value then return redis.call('DEL', copy_key) end
  redis.call('SET', copy_key, pack('<Hc0', #key, key) .. value, 'PX', weir.expiry(c, ends))
end

-- Gives the value that holds and when it ends, or false if there is none, or nil if it is corrupt.
local function recall(c, key, copy_key, ends_of)
  local value, stored = read('GET', key), copy_key and read('GET', copy_key)
  local origin = copy_key and pack('<Hc0', #key, key)
  local is_renamed = stored and #stored > 2 and string.sub(stored, 1, #origin) ~= origin
  if is_renamed then value = string.sub(stored, 3 + unpack_from('<H', stored)) end
  local ends = value and ends_of(value)
  if value == nil or (value and not ends) then return nil end
  if value and ends <= now then value = false end
  if copy_key and not is_renamed and stored ~= (value and origin .. value) then
    copy(c, key, copy_key, value, ends)
  end
  return value, ends
end

local function end_of_ban(packed)
  local ends = #packed == 8 and unpack_from('<d', packed)
  return ends and is_whole(ends) and ends
end

local function end_of_limit(packed)
  if #packed < #NO_LIMIT then return false end
  local limit, capacity, ends = unpack_from('<ddd', packed)
  local is_sound = is_whole(limit) and is_whole(capacity) and is_whole(ends)
  return is_sound and limit < UNLIMITED and capacity <= UNLIMITED and ends
end

local function take_own_limit(c, packed)
  local limit, capacity, ends = unpack_from('<ddd', packed)
  if limit == UNLIMITED - 1 and capacity == UNLIMITED then limit = UNLIMITED end
  if not c.algorithm.bursts then capacity = limit end
  c.own_limit = pack('<ddd', limit, capacity, ends)
  -- Only an account runs with a limit of 0. Otherwise what was admitted earlier settles under the old one.
  if limit > 0 or c.op == OPS.TAKE or c.algorithm.keeps_books then c.limit, c.capacity = limit, capacity end
  if limit == 0 then c.overage = 0 end
end

-- For a look, which cannot know what override the client is under.
local function take_last_plan(c)
  local packed = read('GET', c.plan_key)
  c.plan = packed and #packed == #NO_PLAN and packed or NO_PLAN
  local limit, capacity = unpack_from('<dd', c.plan)
  if limit > 0 and is_whole(limit) and is_whole(capacity) then c.limit, c.capacity = limit, capacity end
end

-- Gives a status if the counter need not be read.
function clients.check(c)
  if c.plan_key and c.op == OPS.LOOK then take_last_plan(c) end
  if c.ban_key then
    local packed, ends = recall(c, c.ban_key, c.ban_copy, end_of_ban)
    if packed == nil then return STATUSES.BAD_KEY end
    c.ban_ends = packed and ends
  end
  if not c.limit_key then return nil end
  local packed = recall(c, c.limit_key, c.limit_copy, end_of_limit)
  if packed == nil then return STATUSES.BAD_KEY end
  if packed then take_own_limit(c, packed) end
  return c.limit == UNLIMITED and not c.algorithm.keeps_books and STATUSES.UNUSED or nil
end

-- Only a lock-out ends with a fresh allowance.
local function ban(c, ends)
  if has(c, LOCKS_OUT) then weir.clear(c) end
  c.status, c.ban_ends = STATUSES.BANNED, ends
  redis.call('SET', c.ban_key, pack('<d', ends), 'PX', weir.expiry(c, ends))
  copy(c, c.ban_key, c.ban_copy, pack('<d', ends), ends)
end

-- Starts any ban that the item calls for, in place of its own change. `c.extra` is its length.
function clients.punish(c)
  if c.status == STATUSES.NO_ROOM then
    if has(c, BANS_ON_REFUSAL) then ban(c, now + c.extra) end
  elseif c.status == STATUSES.DONE and c.op == OPS.BAN then
    if c.receipt > now then ban(c, math.min(c.receipt, now + c.extra)) end
  elseif c.status == STATUSES.DONE and c.op == OPS.CONFIRM and c.used + c.units >= c.capacity then
    ban(c, now + c.extra)
  end
end

local function note_plan(c)
  if has(c, IS_USUAL_PLAN) then return redis.call('DEL', c.plan_key) end
  local ends, overage = now + c.period * (1.1 + c.used / math.max(c.limit, 1)), 0
  if has(c, HAS_BOOKS) then ends, overage = math.max(c.window.ends, now), select(8, weir.details(c)) end
  redis.call('SET', c.plan_key, pack('<ddd', c.given_limit, c.given_capacity, overage), 'PX', weir.life(ends))
end

-- The label outlives all of the client's keys. It runs a little ahead, to be written seldom.
local function note_label(c)
  local stored = read('GET', c.label_key)
  local ends = stored and #stored >= 8 and unpack_from('<d', stored) or 0
  local is_short = ends < c.expires
  if is_short then ends = c.expires + math.min((c.expires - now) / 4, 3600e6) end
  if is_short or string.sub(stored, 9) ~= c.label then
    redis.call('SET', c.label_key, pack('<d', ends) .. c.label, 'PX', weir.expiry(c, ends))
  end
end

function clients.finish(c)
  if c.plan_key and c.op ~= OPS.LOOK and c.used > 0 then note_plan(c) end
  if c.label_key and c.expires > now then note_label(c) end
  c.packed = c.packed .. (c.ban_ends and pack('<d', c.ban_ends) or '') .. c.own_limit .. c.plan
end

return clients
