//! The SDK's contexts, which hand each of Envoy's callbacks to the lifecycle.
//!
//! The build drops the SDK's exports for callbacks that are not implemented here. To add one, list it
//! in `src/cli/build/rewrite.rs` too.

use std::cell::RefCell;

use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::Action;
use weir_core::lifecycle::{ContextId, Flow, HttpId, QueueId, StreamId, Vm};

use crate::abi;
use crate::host::Envoy;

thread_local! {
    static VM: RefCell<Vm<Envoy>> = RefCell::new(Vm::new(Envoy));
}

/// One configuration of the module.
pub struct Root(pub ContextId);

/// One run of a request through the filter.
pub struct Http(HttpId);

/// Envoy puts off whatever would call the module again until the running callback has returned.
fn with_vm<T>(call: impl FnOnce(&mut Vm<Envoy>) -> T) -> Option<T> {
    VM.with(|vm| Some(call(&mut *vm.try_borrow_mut().ok()?)))
}

fn action(flow: Option<Flow>) -> Action {
    if flow == Some(Flow::Pause) { Action::Pause } else { Action::Continue }
}

impl RootContext for Root {
    fn on_configure(&mut self, _size: usize) -> bool {
        abi::follow_log_level();
        let configuration = self.get_plugin_configuration().unwrap_or_default();
        with_vm(|vm| vm.on_configure(self.0, configuration)) == Some(true)
    }

    fn on_tick(&mut self) {
        abi::follow_log_level();
        with_vm(|vm| vm.on_tick(self.0));
    }

    fn on_queue_ready(&mut self, queue: QueueId) {
        with_vm(|vm| vm.limiter(self.0).map(|it| it.on_woken(queue)));
    }
}

impl Context for Root {
    fn on_grpc_stream_message(&mut self, stream: StreamId, size: usize) {
        let message = self.get_grpc_stream_message(0, size).unwrap_or_default();
        with_vm(|vm| vm.limiter(self.0).map(|it| it.on_message(stream, &message)));
    }

    fn on_grpc_stream_close(&mut self, stream: StreamId, _status: u32) {
        with_vm(|vm| vm.limiter(self.0).map(|it| it.on_stream_closed(stream)));
    }

    fn on_done(&mut self) -> bool {
        with_vm(|vm| vm.on_root_done(self.0)) != Some(false)
    }
}

impl Http {
    pub fn new(context: ContextId, root: ContextId) -> Self {
        Self(HttpId { root, context })
    }
}

impl HttpContext for Http {
    fn on_http_request_headers(&mut self, _count: usize, is_last: bool) -> Action {
        action(with_vm(|vm| vm.on_request_headers(self.0, is_last)))
    }

    fn on_http_request_body(&mut self, size: usize, is_last: bool) -> Action {
        action(with_vm(|vm| vm.on_request_body(self.0, size, is_last)))
    }

    fn on_http_request_trailers(&mut self, _count: usize) -> Action {
        with_vm(|vm| vm.on_request_trailers(self.0));
        Action::Continue
    }

    fn on_http_response_headers(&mut self, _count: usize, is_last: bool) -> Action {
        with_vm(|vm| vm.on_response_headers(self.0, is_last));
        Action::Continue
    }

    fn on_http_response_body(&mut self, size: usize, is_last: bool) -> Action {
        with_vm(|vm| vm.on_response_body(self.0, size, is_last));
        Action::Continue
    }

    fn on_http_response_trailers(&mut self, _count: usize) -> Action {
        with_vm(|vm| vm.on_response_trailers(self.0));
        Action::Continue
    }
}

impl Context for Http {
    fn on_done(&mut self) -> bool {
        with_vm(|vm| vm.on_request_done(self.0));
        true
    }
}
