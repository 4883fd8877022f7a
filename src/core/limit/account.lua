-- The twin of account.rs, which also keeps the closed windows and the credit's lots. books.rs reads them.
--
-- The counter's key is a plain window's, with what is spent of the allowance. If it is missing, that
-- allowance has been reset. The book has the latest window, and the history has the earlier ones.
local weir = ...
local now, read, call, pack, unpack_from = weir.now, weir.read, redis.call, struct.pack, struct.unpack
local min, max, floor = math.min, math.max, math.floor
local REFUND, CHARGE, ONLY_WHAT_FITS = 2, 3, 1
local SHORTEST_MONTH, ANCHOR_MEMORY = 28 * 86400e6 - 7200e6, 60 * 86400e6
local WINDOW, WINDOW_BYTES, LOT, LOT_BYTES = '<dddddddd', 64, '<ddd', 24
local account = { counts_at_zero = true }

local function around(c, time)
  local edges, period = c.edges, c.period
  for i = 1, 4 do
    if edges[i] <= time and time < edges[i + 1] then return edges[i], edges[i + 1] end
  end
  local from = time < edges[1] and edges[1] or edges[5]
  local start = from + floor((time - from) / period) * period
  return start, start + period
end

local function new_window(c, time, previous_end)
  local shortest, start, ends = c.month_start > 0 and SHORTEST_MONTH or 0, around(c, time)
  if start < previous_end + shortest then
    start, ends = previous_end, select(2, around(c, max(time, previous_end + shortest - 1)))
  end
  local _, next_end = around(c, max(ends, ends + shortest - 1))
  return {
    start = start, ends = ends, next_end = next_end, limit = c.limit,
    allowance = 0, credit = 0, overage = 0, forgiven = 0,
  }
end

local function read_window(packed, position)
  local w = {}
  w.start, w.ends, w.next_end, w.limit, w.allowance, w.credit, w.overage, w.forgiven =
    unpack_from(WINDOW, packed, position)
  return weir.is_whole(w.start + w.ends + w.next_end + w.limit + w.allowance + w.credit + w.overage + w.forgiven)
    and w
end

local function packed_window(w)
  return pack(WINDOW, w.start, w.ends, w.next_end, w.limit, w.allowance, w.credit, w.overage, w.forgiven)
end

local function load_history(c)
  local packed = read('GET', c.history_key)
  if packed == nil or #(packed or '') % WINDOW_BYTES ~= 0 then return false end
  c.history = {}
  for position = 1, #(packed or ''), WINDOW_BYTES do
    local w = read_window(packed, position)
    if w and now < w.ends + c.keep then c.history[#c.history + 1] = w end
  end
  return true
end

local function replace_book(c, w)
  if c.book and now < c.book.ends + c.keep then
    if not (c.history or load_history(c)) then return false end
    c.history[#c.history + 1] = c.book
  end
  c.book = w
  return true
end

-- Lots are in the order in which they expire.
local function load_credit(c)
  local packed = c.limit_key and read('GET', c.credit_key) or ''
  if #packed % LOT_BYTES ~= 0 then return false end
  c.lots, c.credit_left, c.moves_credit = {}, 0, false
  for position = 1, #packed, LOT_BYTES do
    local left, size, ends = unpack_from(LOT, packed, position)
    if not weir.is_whole(left + size + ends) then return false end
    if now < ends then
      c.lots[#c.lots + 1], c.credit_left = { left = left, size = size, ends = ends }, c.credit_left + left
    end
  end
  return true
end

local function load_book(c)
  local counter, stored = weir.get(c, 16), read('GET', c.book_key)
  c.book, c.history = stored and #stored >= WINDOW_BYTES and read_window(stored, 1), false
  if counter == nil or stored == nil or (stored and not c.book) then return false end
  local used, ends = 0, 0
  if counter then used, ends = unpack_from('<dd', counter) end
  if not (weir.is_whole(used) and weir.is_whole(ends)) then return false end
  if now < ends and not (c.book and now < c.book.ends) then
    local w = new_window(c, ends - 1, 0)
    w.start, w.ends = c.month_start > 0 and c.month_start or w.start, ends
    if not replace_book(c, w) then return false end
  end
  local book = c.book
  if book and now < book.ends then
    if ends <= now then used, book.forgiven = 0, book.forgiven + book.allowance end
    book.allowance = used
  end
  return true
end

-- The window that has `time`. One that no charge has opened yet is put in its place.
local function find_window(c, time)
  local book = c.book
  if not book or book.ends <= time then
    local w = new_window(c, time, book and book.ends or 0)
    return replace_book(c, w) and w
  elseif book.start <= time or time == now then
    return book
  elseif not (c.history or load_history(c)) then
    return false
  end
  local history, place = c.history, #c.history
  while place > 0 and time < history[place].start do place = place - 1 end
  if place > 0 and time < history[place].ends then return history[place] end
  local w = new_window(c, time, place > 0 and history[place].ends or 0)
  w.ends = min(w.ends, (history[place + 1] or book).start)
  table.insert(history, place + 1, w)
  return w
end

local function describe(c, w)
  c.packed = pack('<dddddddddd', w.allowance, w.ends, w.start, w.credit, w.overage, c.credit_left,
    c.charged_at, c.from_credit, c.from_overage, c.from_overdraft)
end

local NO_WINDOW = { allowance = 0, ends = 0, start = 0, credit = 0, overage = 0 }

function account.load(c)
  local start, finish, following, before, last, overage, spends_credit
  start, finish, following, before, last, c.month_start, c.keep, overage, spends_credit = weir.details(c)
  c.edges = { before, start, finish, following, last }
  if not (load_book(c) and load_credit(c)) then return false end
  local stored = c.book or NO_WINDOW
  local time = (c.op == REFUND or c.op == CHARGE) and c.receipt or now
  -- A time that is yet to come is a proxy's guess, unless Redis's own clock has stepped back.
  if stored.ends <= time then time = min(time, now) end
  local w = find_window(c, time)
  if not w then return false end
  if now < w.ends and c.op ~= REFUND then w.limit = c.limit end

  overage = c.overage or overage
  if overage < 0 then overage = floor(w.limit / 1e6) * -overage + floor(w.limit % 1e6 * -overage / 1e6) end
  c.window, c.overage_limit, c.credit_at_hand = w, overage, spends_credit * c.credit_left
  c.used = w.allowance + w.credit + w.overage
  c.capacity = c.used + max(w.limit - w.allowance, 0) + c.credit_at_hand + max(overage - w.overage, 0)
  c.charged_at, c.from_credit, c.from_overage, c.from_overdraft = max(time, w.start), 0, 0, 0
  describe(c, stored)
  return true
end

function account.take(c, units)
  local w = c.window
  if w.ends + c.keep <= now then return end
  if c.op == CHARGE and c.extra == ONLY_WHAT_FITS then units = min(units, c.capacity - c.used) end
  local own = min(units, max(w.limit - w.allowance, 0))
  local credit = min(units - own, c.credit_at_hand)
  local overage = c.overage_limit > 0 and units - own - credit or 0
  c.from_credit, c.from_overage, c.from_overdraft = credit, overage, units - own - credit - overage
  w.allowance, w.credit, w.overage = w.allowance + units - credit - overage, w.credit + credit, w.overage + overage
  c.used, c.credit_left, c.moves_credit = c.used + units, c.credit_left - credit, credit > 0
  for _, lot in ipairs(c.lots) do
    local part = min(credit, lot.left)
    lot.left, credit = lot.left - part, credit - part
  end
end

function account.refund(c, units)
  local w, credit, overage = c.window, c.ceiling, c.extra
  local own = units - credit - overage
  w.forgiven = max(w.forgiven - max(own - w.allowance, 0), 0)
  w.allowance, w.credit, w.overage = max(w.allowance - own, 0), max(w.credit - credit, 0), max(w.overage - overage, 0)
  c.used, c.moves_credit = w.allowance + w.credit + w.overage, credit > 0 and #c.lots > 0
  for i = #c.lots, 1, -1 do
    local lot = c.lots[i]
    local part = min(credit, lot.size - lot.left)
    lot.left, c.credit_left, credit = lot.left + part, c.credit_left + part, credit - part
  end
end

local function store(key, parts, ends)
  call('SET', key, table.concat(parts), 'PX', weir.expiry({}, max(ends, now)))
end

function account.save(c)
  local book, history, parts = c.book, c.history, {}
  if c.moves_credit then
    for i, lot in ipairs(c.lots) do parts[i] = pack(LOT, lot.left, lot.size, lot.ends) end
    store(c.credit_key, parts, c.lots[#c.lots].ends)
  end
  if history and #history > 0 then
    parts = {}
    for i, w in ipairs(history) do parts[i] = packed_window(w) end
    store(c.history_key, parts, history[#history].ends + c.keep)
  end
  local memory = max(c.keep, c.month_start > 0 and ANCHOR_MEMORY or 0)
  store(c.book_key, { packed_window(book), c.label_key and c.label or '' }, book.ends + memory)
  if now < book.ends and book.allowance > 0 then
    store(KEYS[c.key], { pack('<dd', book.allowance, book.ends) }, book.ends)
  else
    call('DEL', KEYS[c.key])
  end
  c.expires = book.ends
  describe(c, book)
end

return account
