//! The HTTP filter that holds a request until its body has been read. See `request::body::role`.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;
use rustc_hash::FxHashMap;

use super::errors::Reported;
use super::source::CurrentRequest;
use super::{BODY_PIECE_BYTES, filter_state};
use crate::engine::RequestId;
use crate::policy::Policy;
use crate::request::Request;
use crate::request::body::{self, BodyReader};

const WATCHDOG_TICK: Duration = Duration::from_millis(500);
/// As in the worker, for the sake of V8's stack.
const RESUMPTIONS_PER_TICK: usize = 32;

pub(super) struct BodyRoot {
    policy: Policy,
    is_early: bool,
    state: RefCell<Wiring>,
}

/// Without `allow_on_headers_stop_iteration`, Envoy never shows a paused request's body, and it would
/// wait for ever. So until one body has come, those that wait are watched.
enum Wiring {
    /// For each request, how large Envoy said that it was at the last look.
    Unproven(FxHashMap<RequestId, Vec<u8>>),
    Sound,
    /// With those that are yet to be let go.
    Faulty(Vec<RequestId>),
}

pub(super) struct BodyFilter {
    id: RequestId,
    root: Rc<BodyRoot>,
    reader: Option<BodyReader>,
    /// How much of Envoy's buffer the reader has had.
    read: usize,
}

fn received() -> Vec<u8> {
    filter_state::property(&["request", "total_size"]).unwrap_or_default()
}

fn set_tick(period: Duration) {
    hostcalls::set_tick_period(period).or_report("set the timer");
}

impl BodyRoot {
    pub fn new(policy: Policy, is_early: bool) -> Self {
        Self { policy, is_early, state: Wiring::Unproven(FxHashMap::default()).into() }
    }

    pub fn on_tick(&self, root: u32) {
        let Ok(mut state) = self.state.try_borrow_mut() else { return };
        let is_alive = |id: RequestId| {
            hostcalls::set_effective_context(id).or_report("find a held request").is_some()
        };
        if let Wiring::Unproven(waiting) = &*state
            && waiting.iter().any(|(id, size)| is_alive(*id) && received() != *size)
        {
            log::error!(
                "weir {:?}: the body reader is never shown a body; its plugin needs allow_on_headers_stop_iteration: true",
                self.policy.domain
            );
            *state = Wiring::Faulty(waiting.keys().copied().collect());
        }
        let is_over = match &mut *state {
            Wiring::Unproven(waiting) => waiting.is_empty(),
            Wiring::Sound => true,
            Wiring::Faulty(waiting) => {
                for _ in waiting
                    .drain(..waiting.len().min(RESUMPTIONS_PER_TICK))
                    .filter(|id| is_alive(*id))
                {
                    hostcalls::resume_http_request().or_report("resume a request");
                }
                waiting.is_empty()
            }
        };
        hostcalls::set_effective_context(root).or_report("return to the root");
        if is_over {
            set_tick(Duration::ZERO);
        }
    }
}

impl BodyFilter {
    pub fn new(id: RequestId, root: Rc<BodyRoot>) -> Self {
        Self { id, root, reader: None, read: 0 }
    }

    /// Leaves what was read for the filter that decides, and lets the request go on to it.
    fn finish(&mut self) -> Action {
        if let Some(reader) = self.reader.take() {
            filter_state::set_body(&self.root.policy.domain, &reader.finish());
        }
        Action::Continue
    }
}

impl HttpContext for BodyFilter {
    fn on_http_request_headers(&mut self, _count: usize, end_of_stream: bool) -> Action {
        let (root, source) = (Rc::clone(&self.root), CurrentRequest::default());
        let request = Request::new(&root.policy, &source);
        let fields =
            if end_of_stream { Vec::new() } else { request.wanted_body_fields(root.is_early) };
        if fields.is_empty() || body::is_tunnel(&request) {
            return Action::Continue;
        }
        if self.reader.insert(BodyReader::new(&request, fields)).has_failed() {
            return self.finish();
        }
        match root.state.try_borrow_mut().as_deref_mut() {
            Ok(Wiring::Sound) => {}
            Ok(Wiring::Unproven(waiting)) => {
                if waiting.is_empty() {
                    set_tick(WATCHDOG_TICK);
                }
                waiting.insert(self.id, received());
            }
            Ok(Wiring::Faulty(_)) | Err(_) => {
                self.reader = None;
                return Action::Continue;
            }
        }
        Action::Pause
    }

    fn on_http_request_body(&mut self, size: usize, end_of_stream: bool) -> Action {
        let Some(mut reader) = self.reader.take() else { return Action::Continue };
        match self.root.state.try_borrow_mut().as_deref_mut() {
            Ok(Wiring::Faulty(_)) => return Action::Continue,
            Ok(state) => *state = Wiring::Sound,
            Err(_) => {}
        }
        for start in (std::mem::replace(&mut self.read, size)..size).step_by(BODY_PIECE_BYTES) {
            reader.feed(
                &self
                    .get_http_request_body(start, BODY_PIECE_BYTES.min(size - start))
                    .unwrap_or_default(),
            );
        }
        if self.reader.insert(reader).has_failed() || end_of_stream {
            self.finish()
        } else {
            Action::Pause
        }
    }

    fn on_http_request_trailers(&mut self, _count: usize) -> Action {
        // Its body has gone by unread.
        if self.root.state.try_borrow().is_ok_and(|state| matches!(*state, Wiring::Faulty(_))) {
            self.reader = None;
        }
        self.finish()
    }
}

impl Context for BodyFilter {
    fn on_done(&mut self) -> bool {
        match self.root.state.try_borrow_mut().as_deref_mut() {
            Ok(Wiring::Unproven(waiting)) => drop(waiting.remove(&self.id)),
            Ok(Wiring::Faulty(waiting)) => waiting.retain(|id| *id != self.id),
            _ => {}
        }
        true
    }
}
