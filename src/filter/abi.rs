//! The three calls that the SDK's wrappers do not serve, each with its reason.

use log::LevelFilter;
use proxy_wasm::types::{MapType, Status};
use weir_core::request::HeaderMap;
use weir_core::response::LocalReply;

// Envoy checks every pointer and length against the module's memory, and keeps none of them. So a wrong
// one is a failed call, and these are safe. A status is a plain number, since the SDK's lacks some.
#[link(wasm_import_module = "env")]
unsafe extern "C" {
    safe fn proxy_get_log_level(level: &mut usize) -> u32;
    safe fn proxy_get_header_map_pairs(map: MapType, data: &mut *mut u8, size: &mut usize) -> u32;
    safe fn proxy_send_local_response(
        status: u32,
        details: *const u8,
        details_size: usize,
        body: *const u8,
        body_size: usize,
        headers: *const u8,
        headers_size: usize,
        grpc_status: i32,
    ) -> u32;
}

/// Keeps debug lines from costing anything until Envoy's `wasm` logger would show them.
///
/// Envoy has a level `off`, which the SDK would write into an enum that has no such value.
pub fn follow_log_level() {
    use LevelFilter::{Debug, Error, Info, Off, Trace, Warn};
    let mut level = 0;
    proxy_get_log_level(&mut level);
    log::set_max_level([Trace, Debug, Info, Warn, Error].get(level).copied().unwrap_or(Off));
}

/// The SDK's wrapper makes two allocations for each header. It also panics on a name that is not UTF-8,
/// and on headers that Envoy has already passed on.
pub fn headers(map: MapType) -> Option<HeaderMap> {
    let (mut data, mut size) = (std::ptr::null_mut(), 0);
    let status = proxy_get_header_map_pairs(map, &mut data, &mut size);
    // SAFETY: Envoy has filled a block of that size, which it got from the SDK's allocator.
    (status == Status::Ok as u32 && !data.is_null())
        .then(|| HeaderMap::from_abi(unsafe { Vec::from_raw_parts(data, size, size) }))
}

/// The SDK's wrappers cannot set `%RESPONSE_CODE_DETAILS%`, nor a gRPC status beside an HTTP one.
pub fn reply(LocalReply { status, grpc_status, headers, body, details }: &LocalReply) -> bool {
    let mut map = HeaderMap::default();
    headers.iter().for_each(|(name, value)| map.add(name, value.as_bytes()));
    let sent = proxy_send_local_response(
        *status,
        details.as_ptr(),
        details.len(),
        body.as_ptr(),
        body.len(),
        map.as_abi().as_ptr(),
        map.as_abi().len(),
        grpc_status.map_or(-1, |code| code as i32),
    );
    sent == Status::Ok as u32
}
