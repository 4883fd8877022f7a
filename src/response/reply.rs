//! The replies that Weir writes itself.

use std::borrow::Cow;

use super::{Headers, allowance_headers};
use crate::engine::{Outcome, Verdict};
use crate::limit::Wait;
use crate::policy::{Cors, Rule};
use crate::request::{Objection, Request};
use crate::time::whole_seconds;

const PROBLEM_JSON: &str = "application/problem+json";

/// What a reply needs to know of its request, which may be out of reach by then.
#[derive(Default)]
pub struct Caller {
    is_grpc: bool,
    origin: Option<String>,
}

pub struct LocalReply<'a> {
    pub status: u32,
    /// For a gRPC caller, who gets the body as the status message.
    pub grpc_status: Option<GrpcStatus>,
    pub headers: Headers<'a>,
    pub body: Cow<'a, str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrpcStatus {
    InvalidArgument,
    PermissionDenied,
    ResourceExhausted,
    Unavailable,
}

impl Caller {
    pub fn of(request: &Request) -> Self {
        // Exactly Envoy's test: it would send any other caller a gRPC status as a plain 200.
        let subtype =
            request.header("content-type").and_then(|it| it.strip_prefix(b"application/grpc"));
        let origin =
            request.header("origin").filter(|origin| origin.iter().all(u8::is_ascii_graphic));
        Self {
            is_grpc: matches!(subtype, Some([] | [b'+', ..])),
            origin: origin.map(|origin| String::from_utf8_lossy(origin).into_owned()),
        }
    }
}

impl<'a> LocalReply<'a> {
    /// For a verdict that does not pass.
    pub fn refusal(verdict: &'a Verdict, caller: &Caller) -> Self {
        let rule = &verdict.rule;
        if verdict.outcome == Outcome::Unavailable {
            let mut reply =
                Self::problem(503, "The rate limit cannot be checked at the moment", rule, caller);
            reply.headers.push(("retry-after", "1".into()));
            return reply.readable_by(caller, rule);
        }
        let settings = &rule.refusal;
        let mut reply = Self::problem(settings.status, "The rate limit is exceeded", rule, caller);
        reply.grpc_status = caller.is_grpc.then_some(GrpcStatus::ResourceExhausted);
        reply.headers = verdict.allowance.as_ref().map(allowance_headers).unwrap_or_default();
        match verdict.wait() {
            Wait::Never => {}
            Wait::None => reply.headers.push(("retry-after", "1".into())),
            Wait::For(span) => {
                reply.headers.push(("retry-after", whole_seconds(span).to_string().into()))
            }
        }
        if let Some(body) = &settings.body {
            reply.body = Cow::Borrowed(body);
        }
        if !caller.is_grpc {
            let usual =
                if settings.body.is_some() { "text/plain; charset=utf-8" } else { PROBLEM_JSON };
            reply
                .headers
                .push(("content-type", settings.content_type.as_deref().unwrap_or(usual).into()));
        }
        for (name, value) in settings.headers.iter() {
            reply.headers.retain(|(other, _)| other != name);
            reply.headers.push((name, value.into()));
        }
        reply.readable_by(caller, rule)
    }

    /// For a request that cannot be counted.
    pub fn rejection(rule: &'a Rule, objection: &Objection, caller: &Caller) -> Self {
        let detail = format!("The request {objection}");
        Self::problem(objection.status(), &detail, rule, caller).readable_by(caller, rule)
    }

    /// An RFC 9457 problem document, or its gist for gRPC.
    fn problem(status: u32, detail: &str, rule: &Rule, caller: &Caller) -> Self {
        let (title, grpc_status) = match status {
            400 => ("Bad Request", GrpcStatus::InvalidArgument),
            403 => ("Forbidden", GrpcStatus::PermissionDenied),
            503 => ("Service Unavailable", GrpcStatus::Unavailable),
            _ => ("Too Many Requests", GrpcStatus::ResourceExhausted),
        };
        if caller.is_grpc {
            let body = format!("{detail} (rule {})", rule.name).into();
            return Self { status, grpc_status: Some(grpc_status), headers: Vec::new(), body };
        }
        let body = serde_json::json!({"title": title, "status": status, "detail": detail, "rule": rule.name});
        let headers = vec![("content-type", PROBLEM_JSON.into())];
        Self { status, grpc_status: None, headers, body: format!("{body}\n").into() }
    }

    /// Lets a browser's script read the reply, which never passes the upstream's own CORS handling.
    fn readable_by(mut self, caller: &Caller, rule: &Rule) -> Self {
        let Some(Cors { allow_origins, allow_credentials }) = rule.refusal.cors.as_deref() else {
            return self;
        };
        let allows = |origin: &&String| {
            allow_origins.iter().any(|it| it == "*" || it.eq_ignore_ascii_case(origin))
        };
        if let Some(origin) = caller.origin.as_ref().filter(allows) {
            let exposed = self.headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
            let is_public =
                !allow_credentials && allow_origins.iter().any(|allowed| allowed == "*");
            let origin = if is_public { "*".to_owned() } else { origin.clone() };
            self.headers.retain(|(name, _)| *name != "access-control-allow-origin");
            self.headers.push(("access-control-allow-origin", origin.into()));
            self.headers.push(("access-control-expose-headers", exposed.into()));
            self.headers.extend(
                allow_credentials.then(|| ("access-control-allow-credentials", "true".into())),
            );
        }
        self.headers.push(("vary", "origin".into()));
        self
    }
}
