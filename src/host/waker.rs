//! Calls the root context back at the end of this turn of the event loop.
//!
//! The SDK gives a reply to the context that made the call, and drops it if that request has gone,
//! so the root must own the stream. Writing to a shared queue wakes it far sooner than a tick.

use std::cell::RefCell;

use proxy_wasm::hostcalls;

use super::errors::Reported;

thread_local! {
    /// Envoy never deletes a queue, so a policy update takes over one that is no longer in use.
    static SPARE_NAMES: RefCell<Vec<String>> = RefCell::default();
}

pub(super) struct Waker {
    /// No other root in the process has it.
    name: String,
    queue: Option<u32>,
    is_pending: bool,
}

impl Waker {
    pub fn new(unique: u64) -> Self {
        let name =
            SPARE_NAMES.with_borrow_mut(Vec::pop).unwrap_or_else(|| format!("weir:{unique:x}"));
        Self { name, queue: None, is_pending: false }
    }

    pub fn wake(&mut self) {
        if !self.is_pending {
            // Envoy registers a queue to the root of whichever context asks.
            self.queue = self.queue.or_else(|| {
                hostcalls::register_shared_queue(&self.name).or_report("register a queue")
            });
            let woken = self.queue.and_then(|queue| {
                hostcalls::enqueue_shared_queue(queue, None).or_report("wake the root")
            });
            self.is_pending = woken.is_some();
        }
    }

    pub fn on_woken(&mut self, queue: u32) {
        self.is_pending = false;
        hostcalls::dequeue_shared_queue(queue).or_report("empty the queue");
    }
}

impl Drop for Waker {
    fn drop(&mut self) {
        SPARE_NAMES.with_borrow_mut(|names| names.push(std::mem::take(&mut self.name)));
    }
}
