//! Envoy Gateway on files in place of Kubernetes, with a registry beside it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::certificates::Authority;
use crate::support::process::{Process, stdout};
use crate::support::{Upstream, client, eventually, isolated, weir, yaml};

pub const IMAGE: &str = "oci://registry.example.com/weir:1";
pub const API: &str = "gateway.envoyproxy.io/v1alpha1";
pub const SERVICE_PORT: u16 = 8091;
const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";
/// Only the name of a folder. Without one, Envoy Gateway would download an Envoy.
const ENVOY_VERSION: &str = "1.40.0";

pub struct ControlPlane {
    server: Process,
    _registry: (Process, Authority),
    pub upstream: Upstream,
    pub folder: TempDir,
}

pub fn program(variable: &str) -> Command {
    Command::new(std::env::var(variable).expect("use `make test-envoy-gateway`"))
}

pub fn resource(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "shop"}, "spec": spec})
}

pub fn target(kind: &str, name: &str) -> Value {
    json!({"group": "gateway.networking.k8s.io", "kind": kind, "name": name})
}

pub fn gateway(name: &str, port: u16) -> Value {
    let proxy = json!({"group": "gateway.envoyproxy.io", "kind": "EnvoyProxy", "name": "proxy"});
    let listeners = json!([{"name": "http", "protocol": "HTTP", "port": port}]);
    let spec = json!({"gatewayClassName": "eg", "listeners": listeners, "infrastructure": {"parametersRef": proxy}});
    resource(GATEWAY_API, "Gateway", name, spec)
}

/// A rule with no `filters` leads to the upstream.
pub fn route(name: &str, gateways: &[&str], mut rules: Value) -> Value {
    for rule in rules.as_array_mut().unwrap().iter_mut().filter(|it| it["filters"].is_null()) {
        rule["backendRefs"] =
            json!([{"group": "gateway.envoyproxy.io", "kind": "Backend", "name": "app"}]);
    }
    let parents: Value = gateways.iter().map(|name| json!({"name": name})).collect();
    resource(GATEWAY_API, "HTTPRoute", name, json!({"parentRefs": parents, "rules": rules}))
}

pub fn stream(resources: &[Value]) -> String {
    resources.iter().map(|it| format!("{it:#}\n")).collect::<Vec<_>>().join("---\n")
}

impl ControlPlane {
    pub fn start() -> Self {
        isolated::assert_isolated();
        let (folder, authority) = (TempDir::new().unwrap(), Authority::new());
        let path = |name: &str| folder.path().join(name);
        let programs = path(&format!("data/envoy-versions/{ENVOY_VERSION}/bin"));
        [&programs, &path("resources")].into_iter().for_each(|it| fs::create_dir_all(it).unwrap());
        std::os::unix::fs::symlink(std::env::var("ENVOY").unwrap(), programs.join("envoy"))
            .unwrap();
        let homes = json!({"configHome": path("config"), "dataHome": path("data"), "stateHome": path("state"), "runtimeDir": path("run")});
        let custom = json!({
            "resource": {"type": "File", "file": {"paths": [path("resources")]}},
            "infrastructure": {"type": "Host", "host": homes},
        });
        let settings = json!({
            "apiVersion": API,
            "kind": "EnvoyGateway",
            "gateway": {"controllerName": "gateway.envoyproxy.io/gatewayclass-controller"},
            "provider": {"type": "Custom", "custom": custom},
            "extensionApis": {"enableBackend": true, "enableEnvoyPatchPolicy": true},
            "rateLimit": {"backend": {"type": "Redis", "redis": {"url": "unused:6379"}}, "timeout": "5s"},
        });
        fs::write(path("settings.yaml"), settings.to_string()).unwrap();
        let command = |arguments: &[&str]| {
            let mut command = program("ENVOY_GATEWAY");
            command.args(arguments).current_dir(&folder).env("HOME", folder.path());
            command.env("SSL_CERT_FILE", authority.root());
            command
        };
        stdout(&mut command(&["certgen", "--local", "--config-home", "config"]));
        let registry = isolated::start_registry(folder.path(), &authority);
        stdout(weir().arg("image").arg(path("image")));
        isolated::push(&path("image"), IMAGE);
        let server = Process::spawn(
            &mut command(&["server", "--config-path", "settings.yaml"]),
            &path("log"),
        );
        Self { server, _registry: (registry, authority), upstream: Upstream::start(), folder }
    }

    pub fn certificate(&self, owner: &str, name: &str) -> PathBuf {
        self.folder.path().join(format!("config/certs/{owner}/{name}"))
    }

    /// What `weir envoy-gateway` prints for that Gateway.
    pub fn printed(&self, policy: &str, gateway: &str, flags: &str) -> Vec<Value> {
        let path = self.folder.path().join("policy.yaml");
        fs::write(&path, policy).unwrap();
        let flags = format!("--namespace shop --gateway {gateway} --name {gateway} {flags}");
        let text = stdout(weir().arg("envoy-gateway").arg(path).args(flags.split_whitespace()));
        text.split("\n---\n").map(yaml).collect()
    }

    /// Replaces all resources. `own_cluster` is the one of Envoy Gateway's that they call.
    pub fn apply(&self, resources: &[Value], own_cluster: &str) {
        let mut all = resources.to_vec();
        for proxy in all.iter_mut().filter(|it| it["kind"] == "EnvoyProxy") {
            // From files, Envoy Gateway takes only one.
            proxy["metadata"]["name"] = json!("proxy");
            proxy["spec"]["provider"] =
                json!({"type": "Host", "host": {"envoyVersion": ENVOY_VERSION}});
            proxy["spec"]["concurrency"] = json!(1);
            proxy["spec"]["extraArgs"] = json!(["--disable-hot-restart"]);
        }
        let names = resources
            .iter()
            .filter(|it| it["kind"] == "Gateway")
            .map(|it| it["metadata"]["name"].as_str());
        all.extend(names.map(|name| self.trust(name.unwrap(), own_cluster)));
        let read =
            |name| BASE64_STANDARD.encode(fs::read(self.certificate("envoy", name)).unwrap());
        let endpoint = json!({"ip": {"address": "127.0.0.1", "port": self.upstream.port}});
        all.extend([
            json!({"apiVersion": GATEWAY_API, "kind": "GatewayClass", "metadata": {"name": "eg"},
                "spec": {"controllerName": "gateway.envoyproxy.io/gatewayclass-controller"}}),
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "envoy", "namespace": "envoy-gateway-system"},
                "type": "kubernetes.io/tls", "data": {"tls.crt": read("tls.crt"), "tls.key": read("tls.key")}}),
            resource(API, "Backend", "app", json!({"endpoints": [endpoint]})),
        ]);
        let draft = self.folder.path().join("draft.yaml");
        fs::write(&draft, stream(&all)).unwrap();
        fs::rename(draft, self.folder.path().join("resources/all.yaml")).unwrap();
    }

    pub fn await_port(&self, port: u16) {
        eventually(90, "the Gateway listens", || client::connect(port).is_ok());
    }

    /// In a pod, the authority of Envoy Gateway's own servers is at a fixed path, and the service has a port to itself.
    fn trust(&self, gateway: &str, cluster: &str) -> Value {
        let port = (cluster == "ratelimit_cluster").then(|| ("$..port_value", json!(SERVICE_PORT)));
        let changes = [("$..trusted_ca.filename", json!(self.certificate("envoy", "ca.crt")))]
            .into_iter()
            .chain(port);
        let patches = changes.map(|(place, value)| {
            let operation = json!({"op": "replace", "jsonPath": place, "value": value});
            json!({"type": "type.googleapis.com/envoy.config.cluster.v3.Cluster", "name": cluster, "operation": operation})
        });
        let spec = json!({"targetRef": target("Gateway", gateway), "type": "JSONPatch", "jsonPatches": patches.collect::<Value>()});
        resource(API, "EnvoyPatchPolicy", &format!("{gateway}-trust"), spec)
    }
}

impl Drop for ControlPlane {
    /// So that it stops its Envoys.
    fn drop(&mut self) {
        self.server.signal("TERM");
        eventually(90, "Envoy Gateway stops", || self.server.has_exited());
    }
}
