//! The functions that the module gives Envoy. Each call costs a request, so those that Weir has no use
//! for are left out.

use std::cell::RefCell;

use super::envoy::Envoy;
use super::{abi, logging};
use crate::lifecycle::{ContextId, Flow, QueueId, StreamId, Vm};

const CONTINUE: u32 = 0;
const PAUSE: u32 = 1;

thread_local! {
    static VM: RefCell<Vm<Envoy>> = RefCell::new(Vm::new(Envoy));
}

/// Envoy puts off whatever would call the module again until this call has returned.
fn with_vm<T>(call: impl FnOnce(&mut Vm<Envoy>) -> T) -> Option<T> {
    VM.with(|vm| Some(call(&mut *vm.try_borrow_mut().ok()?)))
}

fn action(flow: Option<Flow>) -> u32 {
    if flow == Some(Flow::Pause) { PAUSE } else { CONTINUE }
}

#[unsafe(no_mangle)]
extern "C" fn proxy_abi_version_0_2_1() {}

#[unsafe(no_mangle)]
extern "C" fn _initialize() {
    unsafe extern "C" {
        safe fn __wasm_call_ctors();
    }
    // Or the linker would have every export call it.
    __wasm_call_ctors();
    logging::install();
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_memory_allocate(size: usize) -> *mut u8 {
    abi::allocate(size)
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_context_create(context: ContextId, parent: ContextId) {
    if parent != 0 {
        with_vm(|vm| vm.on_request_created(context, parent));
    }
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_configure(root: ContextId, size: usize) -> bool {
    logging::follow_level();
    with_vm(|vm| vm.on_configure(root, abi::buffer(abi::CONFIGURATION, 0, size))) == Some(true)
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_request_headers(request: ContextId, _count: usize, is_last: bool) -> u32 {
    action(with_vm(|vm| vm.on_request_headers(request, is_last)))
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_request_body(request: ContextId, size: usize, is_last: bool) -> u32 {
    action(with_vm(|vm| vm.on_request_body(request, size, is_last)))
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_request_trailers(request: ContextId, _count: usize) -> u32 {
    with_vm(|vm| vm.on_request_trailers(request));
    CONTINUE
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_response_headers(request: ContextId, _count: usize, is_last: bool) -> u32 {
    with_vm(|vm| vm.on_response_headers(request, is_last));
    CONTINUE
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_response_body(request: ContextId, size: usize, is_last: bool) -> u32 {
    with_vm(|vm| vm.on_response_body(request, size, is_last));
    CONTINUE
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_response_trailers(request: ContextId, _count: usize) -> u32 {
    with_vm(|vm| vm.on_response_trailers(request));
    CONTINUE
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_done(context: ContextId) -> bool {
    with_vm(|vm| vm.on_done(context)) != Some(false)
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_tick(root: ContextId) {
    logging::follow_level();
    with_vm(|vm| vm.on_tick(root));
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_queue_ready(root: ContextId, queue: QueueId) {
    with_vm(|vm| vm.limiter(root).map(|it| it.on_woken(queue)));
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_grpc_receive(root: ContextId, stream: StreamId, size: usize) {
    let message = abi::buffer(abi::STREAM_MESSAGE, 0, size);
    with_vm(|vm| vm.limiter(root).map(|it| it.on_message(stream, &message)));
}

#[unsafe(no_mangle)]
extern "C" fn proxy_on_grpc_close(root: ContextId, stream: StreamId, _status: u32) {
    with_vm(|vm| vm.limiter(root).map(|it| it.on_stream_closed(stream)));
}
