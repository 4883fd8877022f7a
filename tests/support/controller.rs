//! The controller as the chart installs it, and the story that it must carry through under each gateway.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::kubernetes::{Kubernetes, kubeconfig};
use super::process::{Process, program, stdout};
use super::{Redis, client, eventually, get, pause, post, project, yaml};

pub const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";
pub const IMAGE: &str = "registry.example.com/weir:1";
const NAMESPACE: &str = "weir-system";

/// The image of `make image`, unpacked, with the arguments and the account of the chart's pod.
pub struct Controller {
    root: TempDir,
    command: Vec<String>,
}

impl Controller {
    pub fn install(cluster: &Kubernetes, redis: &Redis) -> Self {
        let namespace =
            json!({"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/warn": "restricted"}});
        cluster.apply(&[json!({"apiVersion": "v1", "kind": "Namespace", "metadata": namespace})]);
        let helm = |arguments: &str| {
            let mut command = program("HELM", "helm");
            command
                .env("HOME", cluster.folder.path())
                .env("KUBECONFIG", cluster.folder.path().join("kubeconfig"));
            let values = format!(
                "image={IMAGE},redis.url={},controller.args={{--redis-timeout=10s}},controller.metrics=false",
                redis.url()
            );
            command.args(arguments.split(' ')).arg(project("envoy/helm/weir")).args([
                "--namespace",
                NAMESPACE,
                "--set",
                &values,
            ]);
            let output = command.output().unwrap();
            let text =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(output.status.success() && !text.contains("PodSecurity"), "{text}");
        };
        let everything = "--set serve.enabled=true,serve.secret=a,serve.policyConfigMap=b,redis.secret=c/d,redis.caConfigMap=e,imagePullSecret=f";
        for arguments in [
            "lint --strict",
            &format!("lint --strict {everything}"),
            &format!("install weir {everything}"),
            "upgrade weir --reset-values",
        ] {
            helm(arguments);
        }
        let pod =
            cluster.get(&format!("deployment weir-controller -n {NAMESPACE}"))["spec"]["template"]
                ["spec"]
                .take();
        let token = stdout(&mut cluster.kubectl(&format!(
            "create token {} -n {NAMESPACE}",
            pod["serviceAccountName"].as_str().unwrap()
        )));
        let root = TempDir::new().unwrap();
        let entry_point = unpack(&project("dist/image"), root.path());
        fs::write(root.path().join("kubeconfig"), kubeconfig(token.trim(), NAMESPACE).to_string())
            .unwrap();
        let words = [&entry_point, &pod["containers"][0]["args"]]
            .into_iter()
            .flat_map(|it| it.as_array().unwrap());
        Self { root, command: words.map(|it| it.as_str().unwrap().to_owned()).collect() }
    }

    pub fn start(&self) -> Process {
        let mut command = Command::new("/usr/sbin/chroot");
        command
            .env_clear()
            .env("KUBECONFIG", "/kubeconfig")
            .arg(self.root.path())
            .args(&self.command);
        Process::spawn(&mut command, &self.root.path().join(format!("{}.log", fastrand::u64(..))))
    }
}

/// Gives its entry point.
fn unpack(layout: &Path, root: &Path) -> Value {
    let blob =
        |it: &Value| layout.join("blobs").join(it["digest"].as_str().unwrap().replace(':', "/"));
    let read = |path| yaml(&fs::read_to_string(path).unwrap());
    let manifest = read(blob(&read(layout.join("index.json"))["manifests"][0]));
    for layer in manifest["layers"].as_array().unwrap() {
        stdout(Command::new("tar").arg("-xzf").arg(blob(layer)).current_dir(root));
    }
    read(blob(&manifest["config"]))["config"]["Entrypoint"].take()
}

pub fn resource(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap();
    json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// So many requests an hour for each `x-user`.
pub fn policy(name: &str, kind: &str, target: &str, limit: i64) -> Value {
    let rule = json!({"name": "per-user", "key": "header.x-user", "algorithm": "fixedWindow", "limit": limit, "per": "1h"});
    let spec = json!({"targetRefs": [{"group": "gateway.networking.k8s.io", "kind": kind, "name": target}], "rules": [rule]});
    resource("weir.internal/v1alpha1", "WeirPolicy", name, spec)
}

/// Waits until a policy's conditions are of its latest generation, and have these reasons. Gives their messages.
#[track_caller]
pub fn await_status(cluster: &Kubernetes, name: &str, reasons: [&str; 2]) -> String {
    let ((namespace, name), mut seen) = (name.split_once('/').unwrap(), Value::Null);
    for _ in 0..300 {
        let mut policy = cluster.get(&format!("weirpolicy {name} -n {namespace}"));
        seen = policy
            .pointer_mut("/status/ancestors/0/conditions")
            .map(Value::take)
            .unwrap_or_default();
        if [0, 1].iter().all(|it| {
            seen[it]["reason"] == reasons[*it]
                && seen[it]["observedGeneration"] == policy["metadata"]["generation"]
        }) {
            return [0, 1].map(|it| seen[it]["message"].as_str().unwrap()).join("\n");
        }
        pause(150);
    }
    panic!("{name} is not {reasons:?}: {seen:#}")
}

/// A Gateway `edge/public` that takes every namespace's routes, as one of the two gateways runs it.
pub struct Story<'a> {
    pub cluster: &'a Kubernetes,
    pub controller: Controller,
    /// Makes what a namespace's routes lead to, and gives the reference to it.
    pub backend: &'a dyn Fn(&str) -> Value,
    /// The kinds that the controller writes and removes, with commas between them. The last holds the policy.
    pub kinds: &'a str,
}

impl Story<'_> {
    /// `start_pods` is called once the Gateway has a policy, and gives their ports.
    pub fn tell(self, start_pods: impl FnOnce() -> Vec<u16>) {
        let Self { cluster, controller, backend, kinds } = self;
        let mut replicas = vec![controller.start(), controller.start()];
        cluster.apply(&["orders", "search"].map(namespace));
        // Both teams call their rule `api`.
        let route = |team: &str, name: &str, path: &str| {
            let rule = json!({"name": "api", "matches": [{"path": {"value": path}}], "backendRefs": [backend(team)]});
            let spec =
                json!({"parentRefs": [{"namespace": "edge", "name": "public"}], "rules": [rule]});
            resource(GATEWAY_API, "HTTPRoute", &format!("{team}/{name}"), spec)
        };
        cluster.apply(&[
            route("orders", "orders", "/orders"),
            route("search", "search", "/search"),
            route("search", "other", "/ready"),
        ]);
        let orders = |limit| policy("orders/limits", "HTTPRoute", "orders", limit);
        let search = |limit| policy("search/limits", "HTTPRoute", "search", limit);
        cluster.apply(&[policy("edge/cap", "Gateway", "public", 7), orders(2), search(3)]);

        let ports = start_pods();
        let send = |port: u16, path: &str, user: &str| get(path).user(user).try_port(port);
        let stranger = || fastrand::u64(..).to_string();
        let await_limit = |path: &str, limit: Option<u64>| {
            let holds = |port: &u16| {
                send(*port, path, &stranger())
                    .is_some_and(|it| it.status == 200 && it.number("x-ratelimit-limit") == limit)
            };
            eventually(90, &format!("{path} has the limit {limit:?}"), || ports.iter().all(holds));
        };
        let passes = |path: &str, user: &str| {
            client::passed(
                &ports
                    .iter()
                    .cycle()
                    .take(8)
                    .map(|it| send(*it, path, user).unwrap().status)
                    .collect::<Vec<_>>(),
            )
        };
        for name in ["edge/cap", "orders/limits", "search/limits"] {
            await_status(cluster, name, ["Accepted", "Programmed"]);
        }
        for (path, limit) in [("/orders", 2), ("/search", 3), ("/ready", 7)] {
            await_limit(path, Some(limit));
        }
        assert_eq!(["/orders", "/search", "/ready"].map(|path| passes(path, "ada")), [2, 3, 2]);
        assert_eq!(passes("/orders", "bob"), 2);

        let misspelt = cluster.pipe("apply", &orders(2).to_string().replace("\"per\"", "\"pre\""));
        assert!(String::from_utf8_lossy(&misspelt.stderr).contains("spec.rules[0].pre"));
        let installed = || cluster.get(&format!("{kinds} -n edge"))["items"].take();
        let versions = || {
            let all = cluster.get(&format!("weirpolicies,{kinds} -A"));
            all["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["metadata"]["resourceVersion"].clone())
                .collect::<Vec<_>>()
        };
        let before = installed();
        cluster.apply(&[orders(-1)]);
        assert!(
            await_status(cluster, "orders/limits", ["Invalid", "LastGoodVersion"])
                .contains("spec.rules[0].limit")
        );
        assert_eq!(installed(), before);

        // The leader is killed, and the other takes over with nothing to write.
        let (settled, leads) = (versions(), |it: &Process| it.log().contains("now leads"));
        assert_eq!(replicas.iter().filter(|it| leads(it)).count(), 1);
        replicas.retain(|it| !leads(it));
        eventually(40, "the other leads", || leads(&replicas[0]));
        pause(1500);
        assert_eq!(versions(), settled);

        let apiserver = &cluster.processes[1];
        apiserver.signal("STOP");
        pause(12_000);
        assert_eq!(passes("/orders", "carol"), 2);
        apiserver.signal("CONT");

        cluster.apply(&[search(4)]);
        await_limit("/search", Some(4));
        assert_eq!([passes("/orders", "bob"), passes("/orders", "dan")], [0, 2]);

        // The GRPCRoute has a host of its own, since Istio would not serve it beside HTTPRoutes.
        let rule = json!({"name": "api", "matches": [{"method": {"service": "shop.Cart"}}], "backendRefs": [backend("orders")]});
        let spec = json!({"parentRefs": [{"namespace": "edge", "name": "public"}], "hostnames": ["cart.example.com"], "rules": [rule]});
        cluster.apply(&[
            resource(GATEWAY_API, "GRPCRoute", "orders/cart", spec),
            policy("orders/calls", "GRPCRoute", "cart", 0),
        ]);
        await_status(cluster, "orders/calls", ["Accepted", "Programmed"]);
        eventually(90, "calls are refused", || {
            let call = post("/shop.Cart/Add", [0; 5]).header("content-type", "application/grpc");
            let refusal =
                call.header("host", "cart.example.com").user(&stranger()).try_port(ports[0]);
            refusal.is_some_and(|it| it.header("grpc-status") == Some("8"))
        });
        assert_eq!(passes("/orders", "erin"), 2);

        // A team may read bodies only once the platform lets it.
        let (mut by_account, mut cap) = (search(1), policy("edge/cap", "Gateway", "public", 7));
        by_account["spec"]["rules"][0]["key"] = json!("body.account");
        cluster.apply(&[by_account]);
        await_status(cluster, "search/limits", ["Conflicted", "LastGoodVersion"]);
        cap["spec"]["body"] = json!({});
        cluster.apply(&[cap]);
        await_status(cluster, "search/limits", ["Accepted", "Programmed"]);
        let search_as = |account: &str| {
            let request = post("/search", json!({"account": account}).to_string());
            request.header("content-type", "application/json").user(&stranger()).try_port(ports[0])
        };
        eventually(90, "the body is read", || {
            search_as(&stranger())
                .is_some_and(|it| it.status == 200 && it.number("x-ratelimit-limit") == Some(1))
        });
        assert_eq!(["a", "a", "b"].map(|it| search_as(it).unwrap().status), [200, 429, 200]);

        let plugin = format!("{} weir-public -n edge", kinds.rsplit(',').next().unwrap());
        let spec = cluster.get(&plugin)["spec"].take();
        let astray =
            json!([{"op": "replace", "path": "/spec/targetRefs/0/name", "value": "elsewhere"}]);
        stdout(&mut cluster.kubectl(&format!("patch {plugin} --type json -p {astray}")));
        eventually(20, "it is repaired", || cluster.get(&plugin)["spec"] == spec);

        stdout(&mut cluster.kubectl("delete weirpolicies --all --all-namespaces"));
        eventually(20, "Weir is removed", || installed() == json!([]));
        await_limit("/orders", None);
        assert!(!replicas[0].log().contains("forbidden"), "{}", replicas[0].log());
    }
}
