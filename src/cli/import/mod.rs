//! `weir import`: the policy that does what another limiter's configuration does.

mod comparison;
mod condition;
mod draft;
mod envoy_gateway;
mod node;
mod prices;
mod ratelimit;
mod region;
mod spring;

use anyhow::Result;
use http::StatusCode;

use crate::input::yaml::is_same_name;

#[derive(clap::Subcommand)]
pub enum Source {
    /// From envoyproxy/ratelimit's descriptors, and the Envoy configuration that holds the actions
    #[command(after_help = "Examples:
  weir import ratelimit config/*.yaml --envoy envoy.yaml > policy.yaml
  weir import ratelimit configmap.yaml --envoy envoyfilters.yaml --shadow > policy.yaml")]
    Ratelimit(ratelimit::Arguments),
    /// From the global and local limits of Envoy Gateway's BackendTrafficPolicies
    #[command(after_help = "Example:
  kubectl get backendtrafficpolicy,httproute,gateway -A -o yaml | weir import envoy-gateway - > policy.yaml")]
    EnvoyGateway(envoy_gateway::Arguments),
    /// From the RequestRateLimiter routes of Spring Cloud Gateway
    #[command(after_help = "Example:
  weir import spring application.yaml --key userKeyResolver=header.x-user > policy.yaml")]
    Spring(spring::Arguments),
    /// The prices of language models, for a rule's `llm`, from LiteLLM's public list
    #[command(after_help = "Example:
  weir import prices model_prices_and_context_window.json --model '^(gpt-5|claude-)' > prices.yaml")]
    Prices(prices::Arguments),
}

#[derive(clap::Args)]
struct Options {
    /// Make every rule a shadow, to run beside the old limiter first
    #[arg(long)]
    shadow: bool,
    /// Print the policy even if something cannot be translated, and list that in it
    #[arg(long)]
    accept_losses: bool,
}

pub fn run(source: &Source) -> Result<String> {
    match source {
        Source::Ratelimit(arguments) => ratelimit::run(arguments),
        Source::EnvoyGateway(arguments) => envoy_gateway::run(arguments),
        Source::Spring(arguments) => spring::run(arguments),
        Source::Prices(arguments) => prices::run(arguments),
    }
}

/// By its number, or a name such as `TooManyRequests` or `TOO_MANY_REQUESTS`.
fn status(text: &str) -> Option<u16> {
    let reason = |number| StatusCode::from_u16(number).ok()?.canonical_reason();
    let is_named =
        |number: &u16| reason(*number).is_some_and(|it| is_same_name(&it.replace(' ', ""), text));
    text.trim().parse().ok().or_else(|| (200..600).find(is_named))
}
