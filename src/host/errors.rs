//! Host calls that fail. None should, so each is counted and none passes in silence.

use std::cell::Cell;

use proxy_wasm::types::Status;

thread_local! {
    static TOTAL: Cell<u64> = const { Cell::new(0) };
    static UNPUBLISHED: Cell<u64> = const { Cell::new(0) };
}

pub(super) trait Reported<T> {
    /// `attempt` completes "Envoy could not ...".
    fn or_report(self, attempt: &str) -> Option<T>;
}

impl<T> Reported<T> for Result<T, Status> {
    fn or_report(self, attempt: &str) -> Option<T> {
        self.inspect_err(|status| report(attempt, *status)).ok()
    }
}

/// Warnings thin out, so that a fault on every request cannot fill the log.
#[cold]
fn report(attempt: &str, status: Status) {
    TOTAL.set(TOTAL.get() + 1);
    UNPUBLISHED.set(UNPUBLISHED.get() + 1);
    let level = if TOTAL.get().is_power_of_two() { log::Level::Warn } else { log::Level::Debug };
    log::log!(
        level,
        "weir: Envoy could not {attempt}: {status:?} (host error {} on this thread)",
        TOTAL.get()
    );
}

/// How many there have been since this was last asked.
pub(super) fn take_count() -> u64 {
    UNPUBLISHED.take()
}
