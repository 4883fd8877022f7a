//! The one Lua script: the driver, given each of the other files as a function.

use crate::limit::Algorithm;

pub struct Script {
    pub source: String,
    pub sha1: String,
}

impl Script {
    /// Envoy's proxy does not pass `SELECT`, but a script may call it for itself.
    pub fn assemble(database: i64) -> Self {
        let select = if database == 0 {
            String::new()
        } else {
            format!("redis.call('SELECT', '{database}')\n")
        };
        let function = |body: &str| format!("function(...)\n{body}end");
        let algorithms = Algorithm::ALL.map(|algorithm| function(algorithm.lua())).join(",\n");
        let [driver, clients] =
            [include_str!("driver.lua"), include_str!("clients.lua")].map(function);
        let source = format!("{select}return ({driver})({{\n{algorithms}}}, {clients})");
        let sha1 = sha1_smol::Sha1::from(&source).digest().to_string();
        Self { source, sha1 }
    }
}
