-- Runs the items of one call, which call.rs packs into ARGV[1]. The twin of limit/tally.rs.
--
-- Items come in groups, one for each request. Lua does not roll back, so a group is checked whole
-- before any of it is written. An algorithm supplies load, take, refund and save, and may add
-- admits and renew. They work on an item `c`, and keep `c.used` and `c.packed` up to date. Loading gives
-- true, or false for a corrupt key, or a status if there is nothing more to do.
local now, builders, build_clients = ...
local items = ARGV[1]
local pack, unpack_from, format, byte = struct.pack, struct.unpack, string.format, string.byte
local call, try, keys, type, unpack = redis.call, redis.pcall, KEYS, type, unpack

local TAKE, REFUND, CHARGE, RENEW, LOOK, RESET, CONFIRM, BAN = 1, 2, 3, 4, 5, 6, 7, 8
local NO_ROOM, DONE, UNUSED, BAD_KEY, BANNED = 0, 1, 2, 3, 4
local SHADOW = 1
local SHAPE, MAX_SHAPES, MAX_NUMBERS = '<BBBHBdddddddd', 16, 256
local HORIZON = 20 * 366 * 86400e6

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

-- The milliseconds that a key must live to reach an instant: never zero, never too few, and whole, as
-- Dragonfly's `%d` demands.
local function life(instant)
  local span = instant - now
  span = (span < HORIZON and span or HORIZON) / 1e3 + 2
  return format('%d', span - span % 1)
end
weir.life = life

-- The same for a key that the item's label must outlive.
function weir.expiry(c, instant)
  c.expires = instant
  return life(instant)
end

-- Runs a reading command. Gives nil for a key of another type, and false for a missing value.
local function read(...)
  local reply = try(...)
  if type(reply) ~= 'table' then return reply end
  if string.find(reply.err, 'WRONGTYPE', 1, true) then return nil end
  return call(...)
end
weir.read = read

local formats = {}
local function doubles(count)
  formats[count] = '<' .. string.rep('d', count)
  return formats[count]
end

-- All the numbers of the item's `Detail`, of which `c.detail` is the first.
function weir.details(c)
  return unpack_from(formats[c.detail_count] or doubles(c.detail_count), items, c.details)
end

function weir.pack(numbers)
  return pack(formats[#numbers] or doubles(#numbers), unpack(numbers))
end

-- The bytes in the item's key, if there are `size` of them. Else false if it is missing, or nil.
function weir.get(c, size)
  local packed = read('GET', keys[c.key])
  if not packed then return packed end
  if #packed ~= size then return nil end
  c.packed = packed
  return packed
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

function weir.save(c, packed, full_at)
  if c.used == 0 then
    c.packed = ''
    call('DEL', keys[c.key])
  else
    c.packed, c.expires = packed, full_at
    call('SET', keys[c.key], packed, 'PX', life(full_at))
  end
end

function weir.clear(c)
  call('DEL', unpack(keys, c.key, c.last_key))
  c.used, c.packed, c.changed = 0, '', false
end

-- Makes a change other than a take, and returns whether the state changed.
local function adjust(c)
  local algorithm, op, units, span = c.algorithm, c.op, c.units, c.period
  if op == CHARGE then
    units, span = math.min(units, c.ceiling - c.used), c.receipt
  elseif op == REFUND then
    algorithm.refund(c, units, c.receipt)
    return true
  elseif op == RENEW then
    algorithm.renew(c, c.receipt)
    return true
  elseif op == LOOK then
    c.changed = false
  elseif op == RESET then
    weir.clear(c)
  end
  if units > 0 then algorithm.take(c, units, span, c.receipt) end
  return units > 0
end

local function new_item(position)
  local op, code, key_count, flags, detail_count,
    limit, capacity, period, units, receipt, ceiling, extra, detail, after = unpack_from(SHAPE, items, position)
  return {
    op = op, algorithm = algorithms[code] or weir.algorithm(code), key_count = key_count, flags = flags,
    limit = limit, capacity = capacity, period = period, units = units, receipt = receipt, ceiling = ceiling,
    extra = extra, detail = detail, details = after - 8, detail_count = detail_count, position = position,
    group = 0, key = 0, last_key = 0, used = 0, packed = '', changed = false, status = 0, expires = 0,
    ban_ends = false,
  }
end

-- Tables are costly to make, so the items of one shape share one. Each group has its own number.
local shapes, group, size, groups, refused, clients = {}, {}, 0, 1, false, nil
local reply, replies, position, next_key = { pack('<d', now) }, 1, 1, 1
-- Strings are costly too. An answer begins with its status and size, so it reuses the last one's if it can.
local prefix, told_status, told_size
while position <= #items do
  local head = byte(items, position)
  local last = head % 2
  local c = shapes[(head - last) / 2]
  position = position + 1
  if not c then
    c = new_item(position)
    position = c.details + 8 * c.detail_count
    if #shapes < MAX_SHAPES then shapes[#shapes + 1] = c end
  elseif c.group == groups then
    c = new_item(c.position)
  end
  local algorithm, op, status = c.algorithm, c.op, nil
  c.group, c.key, c.used, c.packed, c.changed = groups, next_key, 0, '', false
  next_key = next_key + c.key_count
  c.last_key = next_key - 1
  if c.flags > SHADOW then
    clients = clients or build_clients(weir, { TAKE = TAKE, LOOK = LOOK, CONFIRM = CONFIRM, BAN = BAN },
      { NO_ROOM = NO_ROOM, DONE = DONE, UNUSED = UNUSED, BAD_KEY = BAD_KEY, BANNED = BANNED })
    position = clients.read(c, position)
    status = clients.check(c)
  end
  if not status and c.limit == 0 and not algorithm.keeps_books then
    -- A limit of 0 has no rate to refill at, so the counter stays as other limits have left it.
    status = op == TAKE and NO_ROOM or (op == BAN or op == RESET) and DONE or UNUSED
  elseif not status then
    local loaded = op == RESET or algorithm.load(c)
    status = DONE
    if not loaded then
      status, c.used, c.packed, c.changed = BAD_KEY, 0, '', false
    elseif loaded ~= true then
      status = loaded
    elseif op == TAKE then
      -- In place of a ceiling, a take has the units that must be left.
      local fits = c.used + c.ceiling <= c.capacity
      if not fits or (algorithm.admits and not algorithm.admits(c)) then status = NO_ROOM end
    end
  end
  if c.ban_ends and (status < BAD_KEY or not algorithm.keeps_books) then status = BANNED end
  size = size + 1
  group[size], c.status = c, status
  if status == NO_ROOM or status == BANNED then refused = refused or c.flags % 2 ~= SHADOW end

  if last == 1 then
    for i = 1, size do
      c = group[i]
      local has_client = c.flags > SHADOW
      if refused and c.status == DONE then c.status = UNUSED end
      if has_client then clients.punish(c) end
      if c.status == DONE and c.op == TAKE and c.units > 0 then
        c.algorithm.take(c, c.units, c.period, c.receipt)
        c.algorithm.save(c)
      elseif (c.status == DONE and adjust(c)) or c.changed then
        c.algorithm.save(c)
      end
      if has_client then clients.finish(c) end
      local packed = c.packed
      if c.status ~= told_status or #packed ~= told_size then
        told_status, told_size = c.status, #packed
        prefix = pack('<BH', told_status, told_size)
      end
      reply[replies + 1], reply[replies + 2], replies = prefix, packed, replies + 2
    end
    size, groups, refused = 0, groups + 1, false
  end
end
return table.concat(reply)
