//! The bridge's callbacks, and the three calls that it makes to Envoy.

use alloc::vec::Vec;
use core::cell::RefCell;
use core::mem::ManuallyDrop;

use crate::{Bridge, Broken};

const DOWNSTREAM: u32 = 2;
const UPSTREAM: u32 = 3;
const CONTINUE: u32 = 0;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_get_buffer_bytes(
        side: u32,
        start: usize,
        size: usize,
        data: &mut *mut u8,
        length: &mut usize,
    ) -> u32;
    fn proxy_set_buffer_bytes(
        side: u32,
        start: usize,
        size: usize,
        data: *const u8,
        length: usize,
    ) -> u32;
    safe fn proxy_close_stream(side: u32) -> u32;
}

/// A module has one thread.
pub struct Unshared<T>(pub T);

// SAFETY: there is no other thread to share it with.
unsafe impl<T> Sync for Unshared<T> {}

/// Each connection, by its context. There are few, so a list will do.
type Connections = Vec<(u32, Result<Bridge, Broken>)>;

static CONNECTIONS: Unshared<RefCell<Connections>> = Unshared(RefCell::new(Vec::new()));

#[panic_handler]
fn trap(_: &core::panic::PanicInfo) -> ! {
    core::arch::wasm32::unreachable()
}

#[unsafe(no_mangle)]
extern "C" fn proxy_abi_version_0_2_1() {}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_memory_allocate(size: usize) -> *mut u8 {
    ManuallyDrop::new(Vec::with_capacity(size)).as_mut_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_downstream_data(context: u32, size: usize, _end_of_stream: u32) -> u32 {
    convert(context, DOWNSTREAM, size, Bridge::unframe);
    CONTINUE
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_upstream_data(context: u32, size: usize, _end_of_stream: u32) -> u32 {
    convert(context, UPSTREAM, size, Bridge::frame);
    CONTINUE
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_delete(context: u32) {
    if let Ok(mut connections) = CONNECTIONS.0.try_borrow_mut() {
        connections.retain(|(other, _)| *other != context);
    }
}

type Conversion = fn(&mut Bridge, &[u8]) -> Result<Vec<u8>, Broken>;

/// Once anything is amiss, nothing more passes in either direction.
fn convert(context: u32, side: u32, size: usize, conversion: Conversion) {
    let Ok(mut connections) = CONNECTIONS.0.try_borrow_mut() else { return };
    if connections.iter().all(|(other, _)| *other != context) {
        connections.push((context, Ok(Bridge::default())));
    }
    let mut converted = Vec::new();
    if let Some((_, connection)) = connections.iter_mut().find(|(other, _)| *other == context)
        && let Ok(bridge) = connection
    {
        match conversion(bridge, &read(side, size)) {
            Ok(bytes) => converted = bytes,
            Err(Broken) => {
                *connection = Err(Broken);
                proxy_close_stream(DOWNSTREAM);
            }
        }
    }
    // SAFETY: Envoy only reads the bytes, and has copied them when it returns.
    unsafe { proxy_set_buffer_bytes(side, 0, size, converted.as_ptr(), converted.len()) };
}

fn read(side: u32, size: usize) -> Vec<u8> {
    let (mut data, mut length) = (core::ptr::null_mut(), 0);
    // SAFETY: Envoy leaves the pointer null, or fills a block of that length from `proxy_on_memory_allocate`.
    unsafe {
        proxy_get_buffer_bytes(side, 0, size, &mut data, &mut length);
        if data.is_null() { Vec::new() } else { Vec::from_raw_parts(data, length, length) }
    }
}
