//! The `log` crate, and panics, into Envoy's log.

use log::{Level, LevelFilter, Log, Metadata, Record};

use super::abi::{proxy_get_log_level, proxy_log};

/// In the ABI's order.
const LEVELS: [Level; 5] = [Level::Trace, Level::Debug, Level::Info, Level::Warn, Level::Error];
const CRITICAL: usize = LEVELS.len();

struct EnvoyLog;

impl Log for EnvoyLog {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let level = LEVELS.iter().position(|level| *level == record.level());
        write(level.unwrap_or(CRITICAL), &record.args().to_string());
    }

    fn flush(&self) {}
}

pub(super) fn install() {
    _ = log::set_logger(&EnvoyLog);
    std::panic::set_hook(Box::new(|panic| write(CRITICAL, &panic.to_string())));
}

/// So that debug lines cost nothing until Envoy's `wasm` logger would show them.
pub(super) fn follow_level() {
    let mut level = 0;
    if proxy_get_log_level(&mut level).check("tell the log level") {
        log::set_max_level(
            LEVELS.get(level as usize).map_or(LevelFilter::Off, Level::to_level_filter),
        );
    }
}

fn write(level: usize, text: &str) {
    _ = proxy_log(level as u32, text.as_ptr(), text.len());
}
