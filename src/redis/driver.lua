-- Runs the items of one call, which call.rs packs into ARGV[1]. The twin of limit/tally.rs.
--
-- Items come in groups, one for each request. Lua does not roll back, so a group is checked whole
-- before any of it is written. An algorithm supplies load, take, refund and save, and may add
-- admits and renew. They work on an item `c`, and keep `c.used` and `c.packed` up to date.
local builders, build_clients = ...
local items = ARGV[1]
local pack, unpack_from, format, unpack = struct.pack, struct.unpack, string.format, unpack
local call, try, keys = redis.call, redis.pcall, KEYS

local TAKE, REFUND, CHARGE, RENEW, LOOK, RESET, CONFIRM, BAN = 1, 2, 3, 4, 5, 6, 7, 8
local NO_ROOM, DONE, UNUSED, BAD_KEY, BANNED = 0, 1, 2, 3, 4
local SHADOW = 1
local HEAD, CALENDAR_SIZE, MAX_NUMBERS = '<BBBBBddddddd', 24, 256
local HORIZON = 20 * 366 * 86400e6

local time = call('TIME')
local now = time[1] * 1e6 + time[2]
local weir = { now = now, HORIZON = HORIZON }

-- Built on first use, since Redis runs this whole file for every call.
local algorithms = {}
function weir.algorithm(code)
  algorithms[code] = algorithms[code] or builders[code](weir)
  return algorithms[code]
end

-- `tostring` keeps 14 digits, and some versions of Redis write a number with an exponent.
function weir.digits(number)
  return format('%d', number)
end

function weir.is_whole(number)
  return number >= 0 and number < 2 ^ 53 and number % 1 == 0
end

-- The milliseconds that a key of the item's must live: never zero, never too few, and whole, as
-- Dragonfly's `%d` demands.
local function expiry(c, instant)
  local span = instant - now
  span = (span < HORIZON and span or HORIZON) / 1e3 + 2
  c.expires = instant
  return format('%d', span - span % 1)
end
weir.expiry = expiry

function weir.calendar(c)
  return unpack_from('<ddd', items, c.calendar)
end

-- Runs a reading command. Gives nil for a key of another type, and false for a missing value.
local function read(...)
  local reply = try(...)
  if not reply or type(reply) ~= 'table' then return reply end
  if string.find(reply.err, 'WRONGTYPE', 1, true) then return nil end
  return call(...)
end
weir.read = read

local formats = {}
local function doubles(count)
  formats[count] = '<' .. string.rep('d', count)
  return formats[count]
end

function weir.pack(numbers)
  return pack(formats[#numbers] or doubles(#numbers), unpack(numbers))
end

-- The numbers in the item's key, or nil if Weir did not write them.
function weir.load(c)
  local packed = read('GET', keys[c.key])
  if not packed then return packed == false and {} or nil end
  local count = #packed / 8
  if count == 0 or count % 1 ~= 0 or count > MAX_NUMBERS then return nil end
  local numbers = { unpack_from(formats[count] or doubles(count), packed) }
  numbers[count + 1] = nil
  for i = 1, count do
    local number = numbers[i]
    if number < 0 or number >= 2 ^ 53 or number % 1 ~= 0 then return nil end
  end
  c.packed = packed
  return numbers
end

function weir.save(c, numbers, full_at)
  if c.used == 0 then
    c.packed = ''
    call('DEL', keys[c.key])
  else
    c.packed = weir.pack(numbers)
    call('SET', keys[c.key], c.packed, 'PX', expiry(c, full_at))
  end
end

function weir.clear(c)
  call('DEL', unpack(keys, c.key, c.last_key))
  c.used, c.packed, c.changed = 0, '', false
end

local function check(c)
  local algorithm, op = c.algorithm, c.op
  if op == RESET or op == BAN then return DONE end
  if not algorithm.load(c) then
    c.packed = ''
    return BAD_KEY
  end
  if op ~= TAKE then return DONE end
  local fits = c.used + (c.units > 0 and c.units or 1) <= c.capacity
  return fits and (not algorithm.admits or algorithm.admits(c)) and DONE or NO_ROOM
end

-- Returns whether the state changed.
local function commit(c)
  local algorithm, op, units, life = c.algorithm, c.op, c.units, c.period
  if op == CHARGE then
    units, life = math.min(units, c.ceiling - c.used), c.mark
  elseif op == REFUND then
    algorithm.refund(c, units, c.mark)
    return true
  elseif op == RENEW then
    algorithm.renew(c, c.mark)
    return true
  elseif op == LOOK then
    c.changed = false
  elseif op == RESET then
    weir.clear(c)
  end
  if units > 0 then algorithm.take(c, units, life, c.mark) end
  return units > 0
end

-- Tables are costly to make and to grow, so each group fills those of the last.
local function blank_item()
  return {
    op = 0, algorithm = false, key = 0, last_key = 0, flags = 0, limit = 0, capacity = 0, period = 0,
    max_delay = 0, calendar = 0, units = 0, mark = 0, ceiling = 0, state = false, used = 0, packed = '',
    changed = false, status = 0, expires = 0,
  }
end

local reply, replies, position, next_key = { pack('<d', now) }, 1, 1, 1
local group, size, refused, clients = {}, 0, false, nil
while position <= #items do
  size = size + 1
  local c = group[size] or blank_item()
  local code, key_count, last, status
  c.op, code, key_count, c.flags, last, c.limit, c.capacity, c.period, c.max_delay, c.units, c.mark, c.ceiling,
    c.calendar = unpack_from(HEAD, items, position)
  c.algorithm, c.key, c.last_key = algorithms[code] or weir.algorithm(code), next_key, next_key + key_count - 1
  c.used, c.packed, c.changed = 0, '', false
  position, next_key = c.calendar + CALENDAR_SIZE, next_key + key_count
  if c.flags > SHADOW then
    clients = clients or build_clients(weir, { TAKE = TAKE, CONFIRM = CONFIRM, BAN = BAN },
      { NO_ROOM = NO_ROOM, DONE = DONE, UNUSED = UNUSED, BAD_KEY = BAD_KEY, BANNED = BANNED })
    position = clients.read(c, position)
    status = clients.check(c)
  end
  status = status or check(c)
  group[size], c.status = c, status
  refused = refused or ((status == NO_ROOM or status == BANNED) and c.flags % 2 ~= SHADOW)

  if last == 1 then
    for i = 1, size do
      c = group[i]
      if c.status == DONE and refused then c.status = UNUSED end
      if c.flags > SHADOW then clients.punish(c) end
      if (c.status == DONE and commit(c)) or c.changed then c.algorithm.save(c) end
      if c.flags > SHADOW then clients.finish(c) end
      reply[replies + i] = pack('<BHc0', c.status, #c.packed, c.packed)
    end
    replies, size, refused = replies + size, 0, false
  end
end
return table.concat(reply)
