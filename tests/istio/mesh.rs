//! A namespace of one test's own, with an application and a Redis.

use serde_json::{Value, json};

use crate::control_plane::{CONTROL_PLANE, IMAGE, istio};
use crate::proxy::{Pod, Proxy};
use crate::support::istio::resources;
use crate::support::process::stdout;
use crate::support::*;

pub struct Mesh {
    pub namespace: &'static str,
    pub app: Upstream,
    pub redis: Redis,
}

impl Mesh {
    pub fn new(namespace: &'static str) -> Self {
        Self::with(namespace, Redis::start())
    }

    pub fn with(namespace: &'static str, redis: Redis) -> Self {
        stdout(&mut CONTROL_PLANE.kubectl(&format!("create namespace {namespace}")));
        let mesh = Self { namespace, app: Upstream::start(), redis };
        mesh.create(
            "networking.istio.io/v1",
            "ServiceEntry",
            "app",
            json!({
                "hosts": [mesh.app_host()],
                "exportTo": ["."],
                // By address, istiod would take every proxy for this endpoint, and drop its labels.
                "resolution": "DNS",
                "ports": [{"name": "http", "number": 8000, "protocol": "HTTP"}],
                "endpoints": [{"address": "app.example.com", "ports": {"http": mesh.app.port}}],
            }),
        );
        mesh
    }

    pub fn app_host(&self) -> String {
        format!("app.{}.test", self.namespace)
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str, manifests: &str) -> String {
        let output =
            CONTROL_PLANE.pipe(&format!("--namespace {} {arguments}", self.namespace), manifests);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// For what `weir istio` printed, which Istio's webhook must accept too.
    #[track_caller]
    pub fn apply(&self, manifests: &str) {
        resources(manifests)
            .iter()
            .for_each(|resource| assert_eq!(CONTROL_PLANE.objection(resource), None));
        self.kubectl("apply", manifests);
    }

    #[track_caller]
    pub fn create(&self, version: &str, kind: &str, name: &str, spec: Value) {
        let resource =
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.kubectl("apply", &resource.to_string());
    }

    /// `weir istio`, with this mesh's image, namespace and Redis unless `flags` give others.
    pub fn manifests(&self, policy: &str, flags: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, policy).unwrap();
        let mut command = weir();
        command
            .arg("istio")
            .arg(file.path())
            .args(["--namespace", self.namespace])
            .args(flags.split_whitespace());
        for (flag, value) in [("--image", IMAGE), ("--redis", &self.redis.url())] {
            if !flags.split(' ').any(|given| given == flag) {
                command.args([flag, value]);
            }
        }
        stdout(&mut command)
    }

    /// A gateway of Istio's own API, whose pod has the label `app=NAME`.
    pub fn gateway(&self, name: &str) -> Pod {
        let pod = Pod::new(self.namespace, name, "router").label("app", name);
        let server = json!({"port": {"number": pod.port, "name": "http", "protocol": "HTTP"}, "hosts": ["./*"]});
        self.create(
            "networking.istio.io/v1",
            "Gateway",
            name,
            json!({"selector": {"app": name}, "servers": [server]}),
        );
        let route = json!({"name": "all", "route": [{"destination": {"host": self.app_host()}}]});
        let spec = json!({"hosts": ["*"], "gateways": [name], "exportTo": ["."], "http": [route]});
        self.create("networking.istio.io/v1", "VirtualService", name, spec);
        pod
    }

    /// A Kubernetes Gateway, with the Service and the labels that Istio's controller would make.
    pub fn named_gateway(&self, name: &str) -> Pod {
        let pod = self.behind_gateway(name, "router", "istio", "HTTP", 80);
        let backend = json!({"group": "networking.istio.io", "kind": "Hostname", "name": self.app_host(), "port": 8000});
        let spec = json!({"parentRefs": [{"name": name}], "rules": [{"backendRefs": [backend]}]});
        self.create("gateway.networking.k8s.io/v1", "HTTPRoute", "app", spec);
        pod
    }

    pub fn behind_gateway(
        &self,
        name: &str,
        role: &'static str,
        class: &str,
        protocol: &str,
        port: u16,
    ) -> Pod {
        const LABEL: &str = "gateway.networking.k8s.io/gateway-name";
        let pod = Pod::new(self.namespace, name, role).label(LABEL, name);
        let ports = json!([{"name": "http", "port": port, "targetPort": pod.port}]);
        self.create("v1", "Service", name, json!({"selector": {LABEL: name}, "ports": ports}));
        self.create("gateway.networking.k8s.io/v1", "Gateway", name, json!({
            "gatewayClassName": class,
            "addresses": [{"type": "Hostname", "value": format!("{name}.{}.svc.cluster.local", self.namespace)}],
            "listeners": [{"name": "mesh", "port": port, "protocol": protocol}],
        }));
        pod
    }

    /// Starts a gateway that already has a policy.
    pub fn limited_gateway(&self, policy: &str, flags: &str) -> Proxy {
        let manifests =
            self.manifests(policy, &format!("--for gateway --selector app=edge {flags}"));
        self.apply(&manifests);
        self.gateway("edge").patched(&manifests).start()
    }
}

/// TrafficExtension came with Istio 1.30.
pub fn has_traffic_extensions() -> bool {
    let crds =
        std::fs::read_to_string(istio("manifests/charts/base/files/crd-all.gen.yaml")).unwrap();
    crds.contains("kind: TrafficExtension")
}

/// So many requests an hour for each `x-user`.
pub fn per_user(limit: u32) -> String {
    patient(&format!(
        "- {{name: user, key: header.x-user, algorithm: fixedWindow, limit: {limit}, per: 1h}}"
    ))
}
