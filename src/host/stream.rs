//! The gRPC stream that carries RESP to the bridge. Only the root context may use it.

use prost::Message;
use proxy_wasm::hostcalls;

use super::errors::Reported;
use proxy_wasm::types::Status;

/// `envoy.config.core.v3.GrpcService`.
#[derive(Message)]
struct GrpcService {
    #[prost(message, optional, tag = "1")]
    envoy_grpc: Option<EnvoyGrpc>,
}

#[derive(Message)]
struct EnvoyGrpc {
    #[prost(string, tag = "1")]
    cluster_name: String,
}

pub(super) struct Stream {
    service: String,
    token: Option<u32>,
}

impl Stream {
    /// Envoy first tries a cluster's name as a serialized `GrpcService`, and aborts on one that
    /// happens to parse, such as `hi`. A real one is safe, and is valid UTF-8 for a short name.
    pub fn new(cluster: &str) -> Self {
        let service =
            GrpcService { envoy_grpc: Some(EnvoyGrpc { cluster_name: cluster.to_owned() }) };
        Self {
            service: String::from_utf8(service.encode_to_vec()).unwrap_or_default(),
            token: None,
        }
    }

    pub fn is(&self, token: u32) -> bool {
        self.token == Some(token)
    }

    /// Opens the stream if need be. On failure, says whether it was open; the engine reports that as
    /// a fault of the bridge.
    pub fn send(&mut self, message: &[u8]) -> Result<(), bool> {
        let was_open = self.token.is_some();
        let open =
            || hostcalls::open_grpc_stream(&self.service, "weir.Bridge", "Call", Vec::new()).ok();
        self.token = self.token.or_else(open);
        let token = self.token.ok_or(false)?;
        hostcalls::send_grpc_stream_message(token, Some(message), false).map_err(|_| {
            self.close();
            was_open
        })
    }

    /// Also for a stream that the other end closed: a send on it would be accepted and never
    /// answered, and Envoy keeps it until it is cancelled.
    pub fn close(&mut self) {
        if let Some(token) = self.token.take() {
            hostcalls::cancel_grpc_stream(token)
                .or_else(|status| if status == Status::NotFound { Ok(()) } else { Err(status) })
                .or_report("cancel the stream");
        }
    }
}
