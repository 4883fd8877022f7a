std = "lua51"
read_globals = { "ARGV", "KEYS", "redis", "struct", "bit" }
include_files = { "src/**/*.lua", "tests/**/*.lua" }
