//! etcd, kube-apiserver, istiod, and a registry that holds `make image`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::certificates::Authority;
use crate::support::process::{Process, program, stdout};
use crate::support::*;

pub const IMAGE: &str = "oci://registry.example.com/weir:1";
pub const XDS_ADDRESS: &str = "127.0.0.1:15010";
const HTTP_PORT: u16 = 15080;

/// Never dropped: its processes end with their namespace.
pub static CONTROL_PLANE: LazyLock<ControlPlane> = LazyLock::new(ControlPlane::start);

pub struct ControlPlane {
    processes: Vec<Process>,
    folder: TempDir,
}

/// A file in Istio's source.
pub fn istio(path: &str) -> PathBuf {
    Path::new(&std::env::var("ISTIO").expect("ISTIO is Istio's source, with its programs in bin/"))
        .join(path)
}

impl ControlPlane {
    fn start() -> Self {
        isolated::assert_isolated();
        let mut plane = Self { processes: Vec::new(), folder: TempDir::new().unwrap() };
        plane.start_kubernetes();
        for crds in [
            "manifests/charts/base/files/crd-all.gen.yaml",
            "tests/integration/pilot/testdata/gateway-api-crd.yaml",
        ] {
            stdout(plane.kubectl("apply --server-side -f").arg(istio(crds)));
        }
        stdout(&mut plane.kubectl("wait --for condition=established crd --all"));
        stdout(&mut plane.kubectl("create namespace istio-system"));
        plane.start_istiod();
        plane.start_registry();
        plane
    }

    fn spawn(&mut self, name: &str, command: &mut Command, is_ready: impl Fn(&Self) -> bool) {
        let mut process = Process::spawn(
            command.current_dir(&self.folder),
            &self.folder.path().join(format!("{name}.log")),
        );
        process.wait_until(|| is_ready(self)).unwrap_or_else(|log| panic!("{name}: {log}"));
        self.processes.push(process);
    }

    fn write(&self, name: &str, content: impl ToString) {
        fs::write(self.folder.path().join(name), content.to_string()).unwrap();
    }

    fn start_kubernetes(&mut self) {
        self.spawn("etcd", program("ETCD", "etcd").arg("--unsafe-no-fsync"), |_| {
            get("/health").try_port(2379).is_some()
        });
        let key = rcgen::KeyPair::generate().unwrap();
        self.write("key.pem", key.serialize_pem());
        self.write("public.pem", key.public_key_pem());
        self.write("tokens.csv", "token,admin,admin,system:masters\n");
        self.write("kubeconfig", json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true}}],
            "users": [{"name": "test", "user": {"token": "token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }));
        let flags = "--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
            --endpoint-reconciler-type=none --cert-dir=certificates --token-auth-file=tokens.csv \
            --authorization-mode=AlwaysAllow --disable-admission-plugins=ServiceAccount \
            --service-cluster-ip-range=127.96.0.0/16 --service-account-issuer=https://kubernetes.default.svc \
            --service-account-key-file=public.pem --service-account-signing-key-file=key.pem";
        self.spawn(
            "apiserver",
            program("KUBE_APISERVER", "kube-apiserver").args(flags.split_whitespace()),
            |plane| plane.kubectl("get --raw /readyz").output().unwrap().status.success(),
        );
    }

    fn start_istiod(&mut self) {
        // Upstream Envoy lacks Istio's own filters, for stats, metadata exchange and ALPN.
        self.write(
            "mesh.yaml",
            json!({"defaultProviders": {"metrics": []}, "enablePrometheusMerge": false}),
        );
        let flags = format!(
            "discovery --kubeconfig kubeconfig --meshConfig mesh.yaml --grpcAddr {XDS_ADDRESS} \
             --httpAddr 127.0.0.1:{HTTP_PORT} --secureGRPCAddr= --httpsAddr= --monitoringAddr= --ctrlz_port 0"
        );
        let mut command = Command::new(istio("bin/pilot-discovery"));
        command.args(flags.split_whitespace()).envs([
            ("POD_NAMESPACE", "istio-system"),
            ("INJECT_ENABLED", "false"),
            ("VALIDATION_WEBHOOK_CONFIG_NAME", ""),
            ("PILOT_ENABLE_GATEWAY_API_DEPLOYMENT_CONTROLLER", "false"),
            ("PILOT_ENABLE_METADATA_EXCHANGE", "false"),
            ("PILOT_ENABLE_ALPN_FILTER", "false"),
            ("PILOT_ENABLE_AMBIENT", "true"),
            ("PILOT_ENABLE_SENDING_HBONE", "false"),
            ("PILOT_ENABLE_SIDECAR_LISTENING_HBONE", "false"),
            ("ENABLE_DEBUG_ENDPOINT_AUTH", "false"),
        ]);
        self.spawn("istiod", &mut command, |_| {
            get("/ready").try_port(HTTP_PORT).is_some_and(|it| it.status == 200)
        });
    }

    fn start_registry(&mut self) {
        self.processes.push(isolated::start_registry(self.folder.path(), &Authority::new()));
        push_image(IMAGE);
    }

    /// The arguments are separated by spaces.
    pub fn kubectl(&self, arguments: &str) -> Command {
        let mut command = program("KUBECTL", "kubectl");
        command
            .env("HOME", self.folder.path())
            .env("KUBECONFIG", self.folder.path().join("kubeconfig"));
        command.args(arguments.split_whitespace());
        command
    }

    /// Pipes manifests to `kubectl ARGUMENTS -f -`.
    pub fn pipe(&self, arguments: &str, manifests: &str) -> Output {
        let mut command = self.kubectl(&format!("{arguments} -f -"));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(manifests.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }

    /// What istiod's admission webhook holds against a resource.
    pub fn objection(&self, resource: &Value) -> Option<Value> {
        let (group, version) = resource["apiVersion"].as_str().unwrap().split_once('/').unwrap();
        let kind = json!({"group": group, "version": version, "kind": resource["kind"]});
        let request = json!({"uid": "1", "kind": kind, "operation": "CREATE", "object": resource});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let reply = post("/validate", review.to_string())
            .header("content-type", "application/json")
            .try_port(HTTP_PORT);
        Some(yaml(&reply.unwrap().text())["response"].take()).filter(|it| it["allowed"] != true)
    }

    /// The configuration that istiod has for a connected proxy.
    pub fn served_to(&self, proxy: &str) -> String {
        get(&format!("/debug/config_dump?proxyID={proxy}")).try_port(HTTP_PORT).unwrap().text()
    }
}

/// As the manual says to.
pub fn push_image(image: &str) {
    isolated::push(&project("dist/image"), image);
}
