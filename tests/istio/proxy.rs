//! Envoy under Istio's agent, as in a pod.

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::control_plane::{CONTROL_PLANE, XDS_ADDRESS, istio};
use crate::support::certificates::Authority;
use crate::support::process::{Process, program};
use crate::support::*;

pub struct Pod {
    /// Where it takes requests.
    pub port: u16,
    namespace: &'static str,
    name: String,
    role: &'static str,
    labels: Value,
    annotations: Value,
    environment: Vec<(&'static str, String)>,
}

pub struct Proxy {
    /// Its process is the agent.
    pub envoy: Envoy,
    /// As istiod knows it.
    pub id: String,
}

impl Pod {
    /// `role` is `router`, `sidecar` or `waypoint`.
    pub fn new(namespace: &'static str, name: &str, role: &'static str) -> Self {
        let (labels, annotations, environment) = (json!({}), json!({}), Vec::new());
        Self {
            port: free_port(),
            namespace,
            name: name.to_owned(),
            role,
            labels,
            annotations,
            environment,
        }
    }

    pub fn label(mut self, name: &str, value: &str) -> Self {
        self.labels[name] = json!(value);
        self
    }

    pub fn variable(mut self, name: &'static str, value: &str) -> Self {
        self.environment.push((name, value.to_owned()));
        self
    }

    /// Has Kubernetes merge the printed patch into a Deployment, as Istio does for a Gateway, and
    /// gives the pod the annotations and the volumes that result.
    pub fn patched(self, manifests: &str) -> Self {
        let container = json!({"name": "istio-proxy", "image": "auto"});
        let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": self.name}, "spec": {
            "template": {"metadata": {"labels": self.labels}, "spec": {"containers": [container]}},
        }});
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, crate::support::istio::printed_patch(manifests).to_string()).unwrap();
        let arguments = format!("patch --local -o json --patch-file {}", file.path().display());
        let merged = CONTROL_PLANE.pipe(&arguments, &deployment.to_string());
        let template = yaml(&String::from_utf8(merged.stdout).unwrap())["spec"]["template"].take();
        for mount in
            template["spec"]["containers"][0]["volumeMounts"].as_array().into_iter().flatten()
        {
            let volumes = template["spec"]["volumes"].as_array().unwrap();
            let volume = volumes.iter().find(|volume| volume["name"] == mount["name"]).unwrap();
            self.mount(
                volume["secret"]["secretName"].as_str().unwrap(),
                mount["mountPath"].as_str().unwrap(),
            );
        }
        Self { annotations: template["metadata"]["annotations"].clone(), ..self }
    }

    /// The kubelet's part.
    fn mount(&self, secret: &str, path: &str) {
        let mut command = CONTROL_PLANE
            .kubectl(&format!("get secret {secret} --namespace {} -o json", self.namespace));
        fs::create_dir_all(path).unwrap();
        for (key, value) in yaml(&process::stdout(&mut command))["data"].as_object().unwrap() {
            let content = BASE64_STANDARD.decode(value.as_str().unwrap().as_bytes()).unwrap();
            fs::write(Path::new(path).join(key), content).unwrap();
        }
    }

    /// Waits until it is ready, and has a route.
    pub fn start(self) -> Proxy {
        let mut proxy = self.launch();
        let (port, admin_port) = (proxy.port, proxy.admin_port);
        let is_live = || get("/ready").try_port(admin_port).is_some_and(|it| it.status == 200);
        let is_routed =
            || get("/ready").user("probe").try_port(port).is_some_and(|it| it.status != 404);
        proxy
            .envoy
            .process
            .wait_until(|| is_live() && is_routed())
            .unwrap_or_else(|log| panic!("{log}"));
        proxy
    }

    pub fn launch(self) -> Proxy {
        let (folder, admin_port) = (TempDir::new().unwrap(), free_port());
        self.write_files(folder.path());
        let address = self.register();
        let proxy_config = json!({
            "discoveryAddress": XDS_ADDRESS,
            "controlPlaneAuthPolicy": "NONE",
            "binaryPath": program("ENVOY", "envoy").get_program().to_str(),
            "proxyAdminPort": admin_port,
            "statusPort": free_port(),
            "concurrency": 2,
            "drainDuration": "6s",
            "terminationDrainDuration": "3s",
        });
        let mut command = Command::new(istio("bin/pilot-agent"));
        command
            .current_dir(&folder)
            .args(["proxy", self.role, "--domain"])
            .arg(format!("{}.svc.cluster.local", self.namespace));
        command.args(["--templateFile", "bootstrap.json"]);
        command.envs([
            ("POD_NAME", self.name.as_str()),
            ("POD_NAMESPACE", self.namespace),
            ("INSTANCE_IP", &address),
            ("ISTIO_META_CLUSTER_ID", "Kubernetes"),
            ("ISTIO_META_INTERCEPTION_MODE", "NONE"),
            ("PROXY_CONFIG", &proxy_config.to_string()),
            ("WASM_INSECURE_REGISTRIES", "registry.example.com"),
            ("PROXY_XDS_DEBUG_VIA_AGENT", "false"),
            ("PEER_METADATA_DISCOVERY", "false"),
            ("ENVOY_STATUS_PORT", &free_port().to_string()),
            ("ENVOY_PROMETHEUS_PORT", &free_port().to_string()),
        ]);
        let process =
            Process::spawn(command.envs(self.environment), &folder.path().join("agent.log"));
        let id = format!("{}.{}", self.name, self.namespace);
        Proxy { envoy: Envoy::running(process, self.port, admin_port, folder), id }
    }

    /// Tells Kubernetes of the pod, and gives its address.
    fn register(&self) -> String {
        let (name, namespace) = (&self.name, self.namespace);
        let address = format!("127.1.{}.{}", self.port / 256, self.port % 256);
        let pod = json!({"apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "namespace": namespace, "labels": self.labels},
            "spec": {"containers": [{"name": "istio-proxy", "image": "auto"}]}});
        assert!(CONTROL_PLANE.pipe("apply", &pod.to_string()).status.success());
        let status = json!({"status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": [{"type": "Ready", "status": "True"}]}});
        process::stdout(&mut CONTROL_PLANE.kubectl(&format!(
            "patch pod {name} --namespace {namespace} --subresource status -p {status}"
        )));
        address
    }

    fn write_files(&self, folder: &Path) {
        // Upstream Envoy lacks this extension, which the agent would insist on for a waypoint.
        let template =
            fs::read_to_string(istio("tools/packaging/common/envoy_bootstrap.json")).unwrap();
        fs::write(
            folder.join("bootstrap.json"),
            template.replace("if .metadata_discovery", "if false"),
        )
        .unwrap();
        let (pod, credentials) = (
            folder.join("etc/istio/pod"),
            folder.join("var/run/secrets/workload-spiffe-credentials"),
        );
        [&pod, &credentials, &folder.join("etc/istio/proxy")]
            .into_iter()
            .for_each(|it| fs::create_dir_all(it).unwrap());
        for (name, map) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            let lines =
                map.as_object().unwrap().iter().map(|(key, value)| format!("{key}={value}\n"));
            fs::write(pod.join(name), lines.collect::<String>()).unwrap();
        }
        // With these, the agent asks no authority for a certificate.
        let authority = Authority::new();
        let identity =
            authority.issue(&[&format!("spiffe://cluster.local/ns/{}/sa/default", self.namespace)]);
        for (name, source) in [
            ("cert-chain", identity.certificate),
            ("key", identity.key),
            ("root-cert", authority.root()),
        ] {
            fs::copy(source, credentials.join(format!("{name}.pem"))).unwrap();
        }
    }
}

impl Proxy {
    /// Waits until the headers show that a limit is in force, or that none is.
    #[track_caller]
    pub fn await_limit(&self, limit: Option<u64>) {
        eventually(60, &format!("the limit is {limit:?}"), || {
            let response = get("/ready").user(&fastrand::u64(..).to_string()).send(self);
            response.status == 200 && response.number("x-ratelimit-limit") == limit
        });
    }
}

impl Deref for Proxy {
    type Target = Envoy;

    fn deref(&self) -> &Envoy {
        &self.envoy
    }
}

impl Drop for Proxy {
    /// Killing the agent would leave its Envoy running.
    fn drop(&mut self) {
        post("/quitquitquit", "").try_port(self.admin_port);
    }
}
