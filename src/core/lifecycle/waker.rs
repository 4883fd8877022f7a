//! Calls the root back at the end of this turn of the event loop.
//!
//! A local reply stops whichever request's callback is running, so only the root may settle others.
//! Writing to a queue wakes it far sooner than a tick.

use super::{Host, QueueId};

pub(super) struct Waker {
    /// No other root in the process has it.
    pub name: String,
    queue: Option<QueueId>,
    is_pending: bool,
}

impl Waker {
    pub fn new(name: String) -> Self {
        Self { name, queue: None, is_pending: false }
    }

    pub fn wake(&mut self, host: &impl Host) {
        if !self.is_pending {
            self.queue = self.queue.or_else(|| host.queue(&self.name));
            self.is_pending = self.queue.is_some_and(|queue| host.enqueue(queue));
        }
    }

    pub fn is_pending(&self) -> bool {
        self.is_pending
    }

    pub fn on_woken(&mut self, host: &impl Host, queue: QueueId) {
        self.is_pending = false;
        host.dequeue(queue);
    }
}
