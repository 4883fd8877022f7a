//! The stream that carries RESP to the bridge. Only a root's own callbacks may use it.

use super::{Host, StreamId};
use crate::engine::StreamLoss;

pub(super) struct Stream {
    cluster: String,
    id: Option<StreamId>,
}

impl Stream {
    pub fn new(cluster: &str) -> Self {
        Self { cluster: cluster.to_owned(), id: None }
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

    /// Also for a stream that the other end closed: a send on it would be accepted and never
    /// answered, and Envoy keeps it until it is cancelled.
    pub fn close(&mut self, host: &impl Host) {
        self.id.take().into_iter().for_each(|id| host.cancel_stream(id));
    }
}
