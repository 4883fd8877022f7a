//! The two Lua scripts: one for counters, and one for the heartbeat.

use crate::limit::Algorithm;

/// Some services keep these commands from scripts, and each says so in its own words.
const READ_TIME: &str = "local time = redis.pcall('TIME')
if time.err then return redis.error_reply('UNSUPPORTED ' .. time.err) end
local now = time[1] * 1e6 + time[2]
";
const CHECK_SELECT: &str =
    "if selected.err then return redis.error_reply('UNSUPPORTED ' .. selected.err) end\n";

pub struct Script {
    pub source: String,
    pub sha1: String,
}

impl Script {
    /// The driver, given each of the other files as a function.
    pub fn assemble(database: i64) -> Self {
        let algorithms = Algorithm::ALL.map(|algorithm| function(algorithm.lua())).join(",\n");
        let others = format!(", {{\n{algorithms}}}, {}", function(include_str!("clients.lua")));
        Self::new(database, include_str!("driver.lua"), &others)
    }

    pub fn heartbeat(database: i64) -> Self {
        Self::new(database, include_str!("heartbeat.lua"), "")
    }

    /// `body` is given Redis's time, and then the other arguments. Envoy's proxy does not pass `SELECT`,
    /// but a script may call it for itself.
    pub fn new(database: i64, body: &str, other_arguments: &str) -> Self {
        let select = match database {
            0 => String::new(),
            _ => format!("local selected = redis.pcall('SELECT', '{database}')\n{CHECK_SELECT}"),
        };
        let source =
            format!("{select}{READ_TIME}return ({})(now{other_arguments})", function(body));
        let sha1 = sha1_smol::Sha1::from(&source).digest().to_string();
        Self { source, sha1 }
    }
}

fn function(body: &str) -> String {
    format!("function(...)\n{body}end")
}
