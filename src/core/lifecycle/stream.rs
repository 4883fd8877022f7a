//! The stream that carries RESP to the bridge. Only a root's own callbacks may use it.

use super::{Host, StreamId};
use crate::engine::StreamLoss;
use crate::time::{Monotonic, Span};

/// The update that brings a policy or a module may replace the bridge's listener too.
const BRIDGE_UPDATED_WITHIN: Span = Span::seconds(5);

pub(super) struct Stream {
    cluster: String,
    id: Option<StreamId>,
    bridge_updated_by: Option<Monotonic>,
}

impl Stream {
    pub fn new(cluster: &str, loaded_at: Monotonic) -> Self {
        let bridge_updated_by = Some(loaded_at + BRIDGE_UPDATED_WITHIN);
        Self { cluster: cluster.to_owned(), id: None, bridge_updated_by }
    }

    pub fn is(&self, id: StreamId) -> bool {
        self.id == Some(id)
    }

    /// Opens the stream if need be.
    pub fn send(&mut self, host: &impl Host, message: &[u8]) -> Result<(), StreamLoss> {
        let loss = if self.id.is_some() { StreamLoss::Closed } else { StreamLoss::NeverOpened };
        self.id = self.id.or_else(|| host.open_stream(&self.cluster));
        if self.id.is_some_and(|id| host.send(id, message)) {
            return Ok(());
        }
        self.close(host);
        Err(loss)
    }

    /// A stream that was opened just before the bridge's update leads to the old listener, which would
    /// cut it off when it has drained. Only for when no call is out.
    pub fn leave_old_bridge(&mut self, host: &impl Host, now: Monotonic) {
        if self.bridge_updated_by.take_if(|by| *by <= now).is_some() {
            self.close(host);
        }
    }

    /// Also for a stream that the other end closed: a send on it would be accepted and never
    /// answered, and Envoy keeps it until it is cancelled.
    pub fn close(&mut self, host: &impl Host) {
        self.id.take().into_iter().for_each(|id| host.cancel_stream(id));
    }
}
