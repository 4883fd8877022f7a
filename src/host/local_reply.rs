//! Answers the effective context's request.
//!
//! The SDK can give neither the details for the access log, nor a gRPC status beside an HTTP one.

#![allow(unsafe_code)]

use proxy_wasm::types::Status;

use super::errors::Reported;
use crate::response::LocalReply;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_send_local_response(
        status: u32,
        details: *const u8,
        details_size: usize,
        body: *const u8,
        body_size: usize,
        headers: *const u8,
        headers_size: usize,
        grpc_status: i32,
    ) -> Status;
}

pub(super) fn send(reply: &LocalReply) {
    // The ABI's map: a count, every length, and then every text with a zero after it.
    let texts = reply.headers.iter().flat_map(|(name, value)| [*name, value.as_ref()]);
    let sizes = [reply.headers.len()].into_iter().chain(texts.clone().map(str::len));
    let mut headers: Vec<u8> = sizes.flat_map(|size| (size as u32).to_le_bytes()).collect();
    headers.extend(texts.flat_map(|text| text.bytes().chain([0])));

    let (details, body, grpc_status) =
        (&reply.details, &reply.body, reply.grpc_status.map_or(-1, |code| code as i32));
    // SAFETY: Envoy only reads the three buffers, and has copied them when it returns.
    let status = unsafe {
        proxy_send_local_response(
            reply.status,
            details.as_ptr(),
            details.len(),
            body.as_ptr(),
            body.len(),
            headers.as_ptr(),
            headers.len(),
            grpc_status,
        )
    };
    if status == Status::Ok { Ok(()) } else { Err(status) }.or_report("send a reply");
}
