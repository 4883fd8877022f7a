//! A Wasm filter that does nothing: the floor under any filter's cost.

#![cfg(target_family = "wasm")]
// The SDK's macro exports the module's entry point.
#![allow(unsafe_code)]

use proxy_wasm::traits::{Context, HttpContext};

struct Nothing;

impl Context for Nothing {}
impl HttpContext for Nothing {}

proxy_wasm::main! {{
    proxy_wasm::set_http_context(|_, _| Box::new(Nothing));
}}
