//! gRPC's statuses, and their HTTP equivalents as `google.rpc.Code` gives them.

use crate::request::whole_number;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidArgument = 3,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Unavailable = 14,
}

impl Code {
    /// In the Connect protocol.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::InvalidArgument => "invalid_argument",
            Self::PermissionDenied => "permission_denied",
            Self::ResourceExhausted => "resource_exhausted",
            Self::Unavailable => "unavailable",
        }
    }
}

/// Exactly Envoy's test, which gRPC-Web does not pass.
pub(super) fn is_grpc(content_type: &[u8]) -> bool {
    matches!(content_type.strip_prefix(b"application/grpc"), Some([] | [b'+', ..]))
}

pub(super) fn http_equivalent(code: &[u8]) -> u16 {
    const STATUSES: [u16; 17] =
        [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];
    whole_number(code)
        .and_then(|code| STATUSES.get(usize::try_from(code).ok()?))
        .copied()
        .unwrap_or(500)
}
