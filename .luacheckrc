std = "lua51"
read_globals = { "ARGV", "KEYS", "redis", "struct" }
include_files = { "src/**/*.lua", "tests/**/*.lua" }
