//! The functions that Envoy gives the module.

use std::cell::Cell;

/// Of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub(super) struct Status(u32);

/// Where Envoy puts bytes that it returns.
type Data<'a> = &'a mut *mut u8;
type Size<'a> = &'a mut usize;

pub(super) const REQUEST: u32 = 0;
pub(super) const RESPONSE_BODY: u32 = 1;
pub(super) const RESPONSE_HEADERS: u32 = 2;
pub(super) const RESPONSE_TRAILERS: u32 = 3;
pub(super) const STREAM_MESSAGE: u32 = 5;
pub(super) const CONFIGURATION: u32 = 7;

// Envoy checks every pointer and length against the module's memory, only reads through them, and
// keeps none. So a wrong one is a failed call, and these are safe.
#[rustfmt::skip]
#[link(wasm_import_module = "env")]
unsafe extern "C" {
    pub(super) safe fn proxy_log(level: u32, text: *const u8, size: usize) -> Status;
    pub(super) safe fn proxy_get_log_level(level: &mut u32) -> Status;
    pub(super) safe fn proxy_set_effective_context(context: u32) -> Status;
    pub(super) safe fn proxy_set_tick_period_milliseconds(period: u32) -> Status;
    pub(super) safe fn proxy_done() -> Status;
    pub(super) safe fn proxy_call_foreign_function(name: *const u8, name_size: usize, arguments: *const u8, arguments_size: usize, data: Data, size: Size) -> Status;

    pub(super) safe fn proxy_get_buffer_bytes(buffer: u32, start: usize, length: usize, data: Data, size: Size) -> Status;
    pub(super) safe fn proxy_get_header_map_pairs(map: u32, data: Data, size: Size) -> Status;
    pub(super) safe fn proxy_get_header_map_value(map: u32, name: *const u8, name_size: usize, data: Data, size: Size) -> Status;
    pub(super) safe fn proxy_replace_header_map_value(map: u32, name: *const u8, name_size: usize, value: *const u8, value_size: usize) -> Status;
    pub(super) safe fn proxy_add_header_map_value(map: u32, name: *const u8, name_size: usize, value: *const u8, value_size: usize) -> Status;
    pub(super) safe fn proxy_remove_header_map_value(map: u32, name: *const u8, name_size: usize) -> Status;
    pub(super) safe fn proxy_get_property(path: *const u8, path_size: usize, data: Data, size: Size) -> Status;
    pub(super) safe fn proxy_set_property(path: *const u8, path_size: usize, value: *const u8, value_size: usize) -> Status;
    pub(super) safe fn proxy_continue_stream(side: u32) -> Status;
    pub(super) safe fn proxy_send_local_response(status: u32, details: *const u8, details_size: usize, body: *const u8, body_size: usize, headers: *const u8, headers_size: usize, grpc_status: i32) -> Status;

    pub(super) safe fn proxy_get_shared_data(name: *const u8, name_size: usize, data: Data, size: Size, version: &mut u32) -> Status;
    pub(super) safe fn proxy_set_shared_data(name: *const u8, name_size: usize, value: *const u8, value_size: usize, version: u32) -> Status;
    pub(super) safe fn proxy_register_shared_queue(name: *const u8, name_size: usize, queue: &mut u32) -> Status;
    pub(super) safe fn proxy_enqueue_shared_queue(queue: u32, value: *const u8, value_size: usize) -> Status;
    pub(super) safe fn proxy_dequeue_shared_queue(queue: u32, data: Data, size: Size) -> Status;

    pub(super) safe fn proxy_grpc_stream(target: *const u8, target_size: usize, service: *const u8, service_size: usize, method: *const u8, method_size: usize, metadata: *const u8, metadata_size: usize, stream: &mut u32) -> Status;
    pub(super) safe fn proxy_grpc_send(stream: u32, message: *const u8, size: usize, is_last: bool) -> Status;
    pub(super) safe fn proxy_grpc_cancel(stream: u32) -> Status;

    pub(super) safe fn proxy_define_metric(kind: u32, name: *const u8, name_size: usize, metric: &mut u32) -> Status;
    pub(super) safe fn proxy_get_metric(metric: u32, value: &mut u64) -> Status;
    pub(super) safe fn proxy_increment_metric(metric: u32, amount: i64) -> Status;
    pub(super) safe fn proxy_record_metric(metric: u32, value: u64) -> Status;
}

thread_local! {
    static FAILURES: Cell<u64> = const { Cell::new(0) };
    static UNPUBLISHED_FAILURES: Cell<u64> = const { Cell::new(0) };
}

impl Status {
    pub const OK: Self = Self(0);
    const NOT_FOUND: Self = Self(1);

    /// Says whether the call did its work. None should fail, so each that does is counted, and
    /// `attempt` completes "Envoy could not ..." in the log. To find nothing is no failure.
    pub fn check(self, attempt: &str) -> bool {
        if self != Self::OK && self != Self::NOT_FOUND {
            self.report(attempt);
        }
        self == Self::OK
    }

    /// Warnings thin out, so that a fault on every request cannot fill the log.
    #[cold]
    fn report(self, attempt: &str) {
        let count = FAILURES.get() + 1;
        FAILURES.set(count);
        UNPUBLISHED_FAILURES.set(UNPUBLISHED_FAILURES.get() + 1);
        let level = if count.is_power_of_two() { log::Level::Warn } else { log::Level::Debug };
        log::log!(
            level,
            "weir: Envoy could not {attempt}: status {} (host error {count} on this thread)",
            self.0
        );
    }
}

pub(super) fn take_failures() -> u64 {
    UNPUBLISHED_FAILURES.take()
}

/// Makes a call that returns bytes.
pub(super) fn fetch(attempt: &str, call: impl FnOnce(Data, Size) -> Status) -> Option<Vec<u8>> {
    let (mut data, mut size) = (std::ptr::null_mut(), 0);
    let is_found = call(&mut data, &mut size).check(attempt);
    // SAFETY: Envoy leaves the pointer null, or has filled a block of that size from `allocate`.
    is_found.then(|| {
        if data.is_null() { Vec::new() } else { unsafe { Vec::from_raw_parts(data, size, size) } }
    })
}

pub(super) fn allocate(size: usize) -> *mut u8 {
    std::mem::ManuallyDrop::new(Vec::with_capacity(size)).as_mut_ptr()
}

pub(super) fn buffer(kind: u32, start: usize, length: usize) -> Vec<u8> {
    let read = |data: Data, size: Size| proxy_get_buffer_bytes(kind, start, length, data, size);
    fetch("read a buffer", read).unwrap_or_default()
}

/// The steps of its path have zeros between them.
pub(super) fn property(path: &str) -> Option<Vec<u8>> {
    fetch("read a property", |data, size| proxy_get_property(path.as_ptr(), path.len(), data, size))
}
