//! The commands. Each one's arguments are declared beside its code.

use clap::{Parser, Subcommand};

use crate::{check, counters, envoy, explain, istio};

/// A rate limiter that runs inside stock Envoy and Istio, and shares its limits through Redis.
#[derive(Parser)]
#[command(
    name = "weir",
    version,
    after_help = "Examples:
  weir check policy.yaml
  weir envoy policy.yaml --listen 127.0.0.1:8080 --upstream localhost:3000 --redis redis://localhost
  weir explain policy.yaml --path /api/orders --header 'x-user: ada'
  weir reset policy.yaml --redis redis://localhost --rule per-user ada"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Validate a policy, or the one in an Istio manifest, with the filter's own code
    #[command(after_help = "Examples:
  weir check policy.yaml
  kubectl get wasmplugin weir-shop -o yaml | weir check -")]
    Check(check::Arguments),

    /// Print an Envoy bootstrap that enforces a policy
    #[command(after_help = "Examples:
  weir envoy policy.yaml --listen 0.0.0.0:8080 --upstream app:3000 --redis redis://redis > envoy.yaml
  weir envoy policy.yaml --fragments --redis rediss://weir@redis.example.com --redis-password-env REDIS_PASSWORD")]
    Envoy(envoy::Arguments),

    /// Print the Istio manifests that enforce a policy
    #[command(after_help = "Example:
  weir istio policy.yaml --image oci://registry.example.com/weir:0.1.0 --namespace shop \\
    --for gateway --gateway public --redis redis://redis.shop.svc.cluster.local | kubectl apply -f -")]
    Istio(istio::Arguments),

    /// Show which rules apply to a request, why the others do not, and the Redis keys
    #[command(after_help = "Example:
  weir explain policy.yaml --method POST --path /api/orders --header 'x-user: ada' --attr jwt.plan=pro")]
    Explain(explain::Arguments),

    /// Show one client's counter
    #[command(after_help = "Examples:
  weir inspect policy.yaml --redis redis://localhost --rule per-user ada
  weir inspect policy.yaml --redis redis://localhost --rule user-or-ip ip=203.0.113.7")]
    Inspect(counters::Arguments),

    /// Clear one client's counter; proxies follow within a second
    #[command(after_help = "Example:
  weir reset policy.yaml --redis redis://localhost --rule per-user ada")]
    Reset(counters::Arguments),

    /// Print the policy's JSON Schema, for editors
    #[command(after_help = "Example:
  weir schema > weir.schema.json")]
    Schema,

    /// Print a shell's completion script
    #[command(after_help = "Example:
  source <(weir completions bash)")]
    Completions { shell: clap_complete::Shell },
}
