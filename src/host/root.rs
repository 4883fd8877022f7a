//! One configuration of the module, on one thread.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext, StreamContext};
use proxy_wasm::types::ContextType;

use super::bridge::BridgeFilter;
use super::errors::Reported;
use super::filter::Filter;
use super::worker::Worker;
use crate::policy::Policy;
use crate::redis::bridge;

pub(super) struct Root {
    id: u32,
    /// `None` for the bridge.
    worker: Option<Rc<RefCell<Worker>>>,
}

impl Root {
    pub fn new(id: u32) -> Self {
        Self { id, worker: None }
    }

    fn with_worker<T>(&self, action: impl FnOnce(&mut Worker) -> T) -> Option<T> {
        Some(action(&mut *self.worker.as_ref()?.try_borrow_mut().ok()?))
    }
}

/// So that debug lines cost nothing until Envoy's `wasm` logger would show them.
fn follow_log_level() {
    hostcalls::get_log_level()
        .or_report("tell the log level")
        .into_iter()
        .for_each(proxy_wasm::set_log_level);
}

impl RootContext for Root {
    /// Envoy tries a new configuration on a throwaway VM, and keeps the old one if this fails.
    fn on_configure(&mut self, _size: usize) -> bool {
        follow_log_level();
        let configuration = self.get_plugin_configuration().unwrap_or_default();
        if configuration == bridge::CONFIGURATION.as_bytes() {
            return true;
        }
        match Policy::from_json(&configuration) {
            Ok(policy) => {
                self.worker =
                    Some(Rc::new(RefCell::new(Worker::new(policy, configuration, self.id))))
            }
            Err(faults) => {
                faults.iter().for_each(|fault| log::error!("weir: invalid policy: {fault}"))
            }
        }
        self.worker.is_some()
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(if self.worker.is_some() {
            ContextType::HttpContext
        } else {
            ContextType::StreamContext
        })
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Filter::new(id, Rc::clone(self.worker.as_ref()?))))
    }

    fn create_stream_context(&self, _id: u32) -> Option<Box<dyn StreamContext>> {
        Some(Box::<BridgeFilter>::default())
    }

    fn on_tick(&mut self) {
        follow_log_level();
        self.with_worker(Worker::on_tick);
    }

    fn on_queue_ready(&mut self, queue: u32) {
        self.with_worker(|worker| worker.on_woken(queue));
    }
}

impl Context for Root {
    fn on_grpc_stream_message(&mut self, token: u32, size: usize) {
        let message = self.with_worker(|worker| worker.owns(token)).filter(|owned| *owned);
        if let Some(message) = message.and_then(|_| self.get_grpc_stream_message(0, size)) {
            self.with_worker(|worker| worker.on_message(&message));
        }
    }

    fn on_grpc_stream_close(&mut self, token: u32, _status: u32) {
        self.with_worker(|worker| worker.owns(token).then(|| worker.on_stream_closed()));
    }

    fn on_done(&mut self) -> bool {
        self.with_worker(Worker::retire).unwrap_or(true)
    }
}
