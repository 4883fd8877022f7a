//! The root that holds requests until their bodies have been read. See `request::body::role`.

use rustc_hash::FxHashMap;

use super::host::body_pieces;
use super::usage_requests::UsageRequests;
use super::{Body, ContextId, Flow, Host, RELEASES_PER_CALLBACK, notes};
use crate::policy::Policy;
use crate::request::Request;
use crate::request::body::{self, BodyReader, Summary};
use crate::time::Span;

const WATCHDOG_TICK: Span = Span::milliseconds(500);

pub(super) struct BodyReaders<H> {
    host: H,
    root: ContextId,
    policy: Policy,
    is_early: bool,
    wiring: Wiring,
    held: FxHashMap<ContextId, Held>,
    usage_requests: UsageRequests,
}

/// Without `allow_on_headers_stop_iteration`, Envoy never shows a paused request's body, and it would
/// wait for ever. So until one body has come, those that wait are watched.
#[derive(Clone, Copy, PartialEq)]
enum Wiring {
    Unproven,
    Sound,
    Faulty,
}

struct Held {
    reader: BodyReader,
    /// How much of Envoy's buffer the reader has had.
    read: usize,
    /// How large the request was when it came, while the wiring is unproven.
    first_size: Vec<u8>,
    may_ask_for_usage: bool,
}

impl<H: Host> BodyReaders<H> {
    pub fn new(host: H, root: ContextId, policy: Policy, is_early: bool) -> Self {
        let (held, usage_requests) = Default::default();
        Self { host, root, policy, is_early, wiring: Wiring::Unproven, held, usage_requests }
    }

    pub fn on_headers(&mut self, id: ContextId, is_last: bool) -> Flow {
        let reader = self.host.with_request(&|| None, |source| {
            let request = Request::new(&self.policy, source);
            let fields =
                if is_last { Vec::new() } else { request.wanted_body_fields(self.is_early) };
            (!fields.is_empty() && !body::is_tunnel(&request)).then(|| {
                (BodyReader::new(&request, fields), request.may_ask_for_usage(self.is_early))
            })
        });
        let Some((reader, may_ask_for_usage)) = reader else { return Flow::Continue };
        let first_size = match self.wiring {
            _ if reader.has_failed() => {
                self.hand_on(reader, 0);
                return Flow::Continue;
            }
            Wiring::Faulty => return Flow::Continue,
            Wiring::Sound => Vec::new(),
            Wiring::Unproven => {
                if self.held.is_empty() {
                    self.host.set_tick(Some(WATCHDOG_TICK));
                }
                self.host.request_size()
            }
        };
        self.held.insert(id, Held { reader, read: 0, first_size, may_ask_for_usage });
        Flow::Pause
    }

    pub fn on_body(&mut self, id: ContextId, size: usize, is_last: bool) -> Flow {
        let Some(held) = self.held.get_mut(&id).filter(|_| self.wiring != Wiring::Faulty) else {
            return Flow::Continue;
        };
        self.wiring = Wiring::Sound;
        let unread = std::mem::replace(&mut held.read, size)..size;
        body_pieces(&self.host, Body::Request, unread).for_each(|piece| held.reader.feed(&piece));
        if is_last || held.reader.has_failed() {
            self.on_trailers(id);
            return Flow::Continue;
        }
        Flow::Pause
    }

    pub fn on_trailers(&mut self, id: ContextId) {
        // With faulty wiring, its body has gone by unread.
        if let Some(held) = self.held.remove(&id).filter(|_| self.wiring != Wiring::Faulty) {
            let summary = self.hand_on(held.reader, held.read);
            if held.may_ask_for_usage {
                self.usage_requests.ask(&self.host, id, &summary, held.read);
            }
        }
    }

    pub fn on_response_headers(&mut self, id: ContextId) {
        self.usage_requests.on_response_headers(&self.host, id, &self.policy.domain);
    }

    pub fn on_response_body(&mut self, id: ContextId, size: usize, is_last: bool) {
        self.usage_requests.on_response_body(&self.host, id, size, is_last);
    }

    pub fn on_done(&mut self, id: ContextId) {
        self.usage_requests.on_done(id);
        self.held.remove(&id);
    }

    pub fn on_tick(&mut self) {
        let host = &self.host;
        let has_grown = |(id, held): (&ContextId, &Held)| {
            host.enter(*id) && host.request_size() != held.first_size
        };
        if self.wiring == Wiring::Unproven && self.held.iter().any(has_grown) {
            log::error!(
                "weir {:?}: the body reader is never shown a body; its plugin needs allow_on_headers_stop_iteration: true",
                self.policy.domain
            );
            self.wiring = Wiring::Faulty;
        }
        if self.wiring == Wiring::Faulty {
            let released = self.held.extract_if(|_, _| true).take(RELEASES_PER_CALLBACK);
            released.filter(|(id, _)| host.enter(*id)).for_each(|_| host.resume());
        }
        host.enter(self.root);
        if self.wiring == Wiring::Sound || self.held.is_empty() {
            host.set_tick(None);
        }
    }

    /// Leaves what was read for the limiter.
    fn hand_on(&self, reader: BodyReader, size: usize) -> Summary {
        let summary = reader.finish(|| self.host.body(Body::Request, 0..size));
        notes::set_body(&self.host, &self.policy.domain, &summary);
        summary
    }
}
