//! A refusal as each API's own clients expect it.

use serde_json::{Value, json};

use crate::limit::Wait;
use crate::policy::Format;
use crate::request::{Calls, Request};
use crate::time::{MINUTE, whole_seconds};
use crate::uri::split_at;

/// Some releases of OpenAI's and Anthropic's clients retry at once if they are told to wait any longer.
const LONGEST_HONOURED: Wait = Wait::For(MINUTE);

/// What a reply in another format needs to know of its request.
pub(super) struct Dialect {
    pub by_path: Format,
    calls: Option<Calls>,
    /// The client is on MCP's older transport, and waits for each answer on a stream that Weir cannot write to.
    ignores_reply: bool,
}

/// What every format says.
pub(super) struct ApiError<'a> {
    pub rule: &'a str,
    pub status: u32,
    pub message: &'a str,
    pub wait: Wait,
}

impl Dialect {
    pub fn of(request: &Request) -> Self {
        let (path, last) =
            (request.target().0, request.target().0.rsplit(|byte| *byte == b'/').next());
        let has = |part: &str| memchr::memmem::find(path, part.as_bytes()).is_some();
        let by_path = match last {
            Some(b"messages") => Format::Anthropic,
            _ if has("/v1/messages") => Format::Anthropic,
            Some(method) if has("/models/") && method.contains(&b':') => Format::Gemini,
            _ => Format::OpenAi,
        };
        let mut names =
            request.target().1.split(|byte| *byte == b'&').map(|pair| split_at(pair, b'=').0);
        let reads_events =
            request.headers("accept").any(|it| memchr::memmem::find(it, b"event-stream").is_some());
        let ignores_reply = !reads_events
            && names.any(|name| name.eq_ignore_ascii_case(b"sessionId") || name == b"session_id");
        Self { by_path, calls: request.json_rpc_calls(), ignores_reply }
    }
}

impl ApiError<'_> {
    pub fn is_worth_retrying(&self) -> bool {
        self.wait <= LONGEST_HONOURED
    }

    fn seconds(&self) -> Option<i64> {
        if let Wait::For(span) = self.wait { Some(whole_seconds(span)) } else { None }
    }

    fn text(&self) -> String {
        let advice = self.seconds().map(|seconds| format!(" Try again in {seconds} s."));
        format!("{}.{}", self.message, advice.unwrap_or_default())
    }

    /// The names that OpenAI and Anthropic, and that Google, have for its status.
    fn kinds(&self) -> (&str, &str) {
        match self.status {
            403 if self.wait == Wait::None => ("permission_error", "PERMISSION_DENIED"),
            503 => ("api_error", "UNAVAILABLE"),
            _ if self.wait == Wait::None => ("invalid_request_error", "INVALID_ARGUMENT"),
            _ => ("rate_limit_error", "RESOURCE_EXHAUSTED"),
        }
    }

    pub fn openai(&self) -> Value {
        let code =
            if self.is_worth_retrying() { "rate_limit_exceeded" } else { "insufficient_quota" };
        let code = (self.kinds().0 == "rate_limit_error").then_some(code);
        json!({"error": {"message": self.text(), "type": self.kinds().0, "param": null, "code": code}})
    }

    pub fn anthropic(&self) -> Value {
        json!({"type": "error", "error": {"type": self.kinds().0, "message": self.text()}})
    }

    pub fn gemini(&self) -> Value {
        let retry = |seconds| json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": format!("{seconds}s")});
        let details: Value = self.seconds().map(retry).into_iter().collect();
        json!({"error": {"code": self.status, "message": self.text(), "status": self.kinds().1, "details": details}})
    }

    /// Gives the status too. Any other than 200 or 202 would end the session of a client on MCP's newer transport.
    pub fn json_rpc(&self, Dialect { calls, ignores_reply, .. }: &Dialect) -> (u32, String) {
        let data = json!({"rule": self.rule, "retryAfter": self.seconds()});
        let error = json!({"code": self.status, "message": self.text(), "data": data});
        let answer = |id: &str| format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#);
        let Some(Calls { ids, is_batch }) = calls else { return (self.status, answer("null")) };
        let answers = ids.iter().map(|id| answer(id)).collect::<Vec<_>>().join(",");
        let status = if *ignores_reply { self.status } else { 200 };
        match is_batch {
            _ if ids.is_empty() => (202, answers),
            true => (status, format!("[{answers}]")),
            false => (status, answers),
        }
    }
}
