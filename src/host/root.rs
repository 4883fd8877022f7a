//! One configuration of the module, on one thread.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext, StreamContext};
use proxy_wasm::types::ContextType;

use super::body_filter::{BodyFilter, BodyRoot};
use super::bridge::BridgeFilter;
use super::errors::Reported;
use super::filter::Filter;
use super::filter_state;
use super::worker::Worker;
use crate::policy::Policy;
use crate::redis::bridge;
use crate::request::body::role;

pub(super) struct Root {
    id: u32,
    role: Role,
}

enum Role {
    Bridge,
    Filter(Rc<RefCell<Worker>>),
    BodyReader(Rc<BodyRoot>),
}

impl Root {
    pub fn new(id: u32) -> Self {
        Self { id, role: Role::Bridge }
    }

    fn with_worker<T>(&self, action: impl FnOnce(&mut Worker) -> T) -> Option<T> {
        let Role::Filter(worker) = &self.role else { return None };
        Some(action(&mut *worker.try_borrow_mut().ok()?))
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
        let as_reader = role::parse(&configuration);
        self.role = match (
            Policy::from_json(as_reader.map_or(&configuration, |(text, _)| text)),
            as_reader,
        ) {
            (Ok(policy), Some((_, is_early))) => {
                Role::BodyReader(Rc::new(BodyRoot::new(policy, is_early)))
            }
            (Ok(policy), None) => {
                filter_state::declare();
                Role::Filter(Rc::new(RefCell::new(Worker::new(policy, configuration, self.id))))
            }
            (Err(faults), _) => {
                faults.iter().for_each(|fault| log::error!("weir: invalid policy: {fault}"));
                return false;
            }
        };
        true
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(if matches!(self.role, Role::Bridge) {
            ContextType::StreamContext
        } else {
            ContextType::HttpContext
        })
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        match &self.role {
            Role::Bridge => None,
            Role::Filter(worker) => Some(Box::new(Filter::new(id, Rc::clone(worker)))),
            Role::BodyReader(root) => Some(Box::new(BodyFilter::new(id, Rc::clone(root)))),
        }
    }

    fn create_stream_context(&self, _id: u32) -> Option<Box<dyn StreamContext>> {
        Some(Box::<BridgeFilter>::default())
    }

    fn on_tick(&mut self) {
        follow_log_level();
        if let Role::BodyReader(root) = &self.role {
            root.on_tick(self.id);
        }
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
