//! Asks a model's server for the usage of a stream whose client has not, and hides that from the client.
//!
//! This is the body reader's work, since it alone holds a request's headers and body together. It also sees the
//! response after the limiter has read the usage.

use rustc_hash::FxHashMap;

use super::{Body, ContextId, Headers, Host};
use crate::request::body::{self, Summary};
use crate::response::usage::UsageEventFilter;

#[derive(Default)]
pub(super) struct UsageRequests {
    open: FxHashMap<ContextId, UsageEventFilter>,
    has_warned: bool,
}

impl UsageRequests {
    /// For a request whose whole body, of `size` bytes, is held.
    pub fn ask(&mut self, host: &impl Host, id: ContextId, summary: &Summary, size: usize) {
        let start = |length: usize| host.body(Body::Request, 0..length.min(size));
        let Some((length, bytes)) = body::ask_for_usage(summary, start) else { return };
        host.replace_body(Body::Request, length, &bytes);
        if host.header(Headers::Request, "content-length").is_some() {
            host.set_header(
                Headers::Request,
                "content-length",
                (size - length + bytes.len()).to_string().as_bytes(),
            );
        }
        host.set_header(Headers::Request, "accept-encoding", b"identity");
        self.open.insert(id, UsageEventFilter::default());
    }

    pub fn on_response_headers(&mut self, host: &impl Host, id: ContextId, domain: &str) {
        if !self.open.contains_key(&id) {
            return;
        }
        let headers = host.headers(Headers::Response);
        let header = |name| headers.get(name).next().unwrap_or_default();
        if matches!(header(":status"), b"400" | b"422")
            && !std::mem::replace(&mut self.has_warned, true)
        {
            log::warn!(
                "weir {domain:?}: a model's server has rejected a stream to which Weir added stream_options.include_usage; if it rejects them all, set `llm.askForUsage: false`"
            );
        }
        let is_plain = matches!(header("content-encoding"), b"" | b"identity");
        if header(":status") == b"200"
            && is_plain
            && !header("content-type").starts_with(b"application/json")
        {
            host.remove_header(Headers::Response, "content-length");
        } else {
            self.open.remove(&id);
        }
    }

    pub fn on_response_body(
        &mut self,
        host: &impl Host,
        id: ContextId,
        size: usize,
        is_last: bool,
    ) {
        if let Some(filter) = self.open.get_mut(&id)
            && let Some(bytes) = filter.feed(host.body(Body::Response, 0..size), is_last)
        {
            host.replace_body(Body::Response, size, &bytes);
        }
    }

    pub fn on_done(&mut self, id: ContextId) {
        self.open.remove(&id);
    }
}
