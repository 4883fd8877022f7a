-- Gives a line for each range of a cluster's hash slots: its first, its last, and its primary. topology.rs is
-- the other end. A server that is no cluster, or that keeps this from scripts, gives none.
local ranges, lines = redis.pcall('CLUSTER', 'SLOTS'), {}
for i, range in ipairs(ranges) do
  local host, port, id = unpack(range[3])
  lines[i] = range[1] .. ' ' .. range[2] .. ' ' .. (host and #host > 1 and host .. ':' .. port or id)
end
return table.concat(lines, '\n')
