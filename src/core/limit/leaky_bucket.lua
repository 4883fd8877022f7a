-- The twin of leaky_bucket.rs.
local weir = ...
local TOKEN_BUCKET, EPOCHS = 1, 2 ^ 52
local turns = weir.algorithm(TOKEN_BUCKET)
local queue = { bursts = true, load = turns.load, save = turns.save }

function queue.admits(c)
  return turns.refill(c, c.detail) >= c.used
end

function queue.take(c, units)
  turns.take(c, units)
  c.epoch = (c.epoch + units) % EPOCHS
end

function queue.refund(c, units, receipt)
  turns.refund(c, units, receipt)
  if receipt == c.epoch then c.epoch = (receipt - units) % EPOCHS end
end

return queue
