//! Two proxies and three shards with a replica each, and what can befall them.

use std::collections::BTreeMap;
use std::time::Instant;

use fastrand::Rng;
use weir_core::policy::Policy;
use weir_core::request::Key;
use weir_core::stored::slots::hash_slot;

use crate::support::*;

pub struct Fleet {
    /// Its list of shards has the replicas too.
    pub cluster: Cluster,
    pub proxies: [Envoy; 2],
    /// Which proxy stopped, and when.
    pub stops: Vec<(usize, Instant)>,
    pub faults: BTreeMap<&'static str, usize>,
    policy: Policy,
    random: Rng,
}

impl Fleet {
    pub fn start(policy: &str, upstream_port: u16, seed: u64) -> Self {
        let mut cluster = Cluster::start(&["--appendonly", "yes"]);
        let replicas = [0, 1, 2].map(|shard| cluster.add_replica(shard));
        cluster.shards.extend(replicas);
        let proxies = [(); 2].map(|()| {
            let mut command = weir();
            command.args(["envoy", "--wasm"]).arg(project("dist/weir.wasm"));
            let seeds = cluster.shards.iter().map(Redis::url);
            seeds
                .fold(Setup::by(command, policy, upstream_port), Setup::redis)
                .workers(2)
                .restartable()
                .start()
        });
        let (stops, faults, policy) =
            (Vec::new(), BTreeMap::new(), Policy::from_value(&yaml(policy)).unwrap());
        Self { cluster, proxies, stops, faults, policy, random: Rng::with_seed(seed) }
    }

    /// Whether `weir usage` means that user by this text.
    pub fn is_client(&self, rule: &str, user: usize, text: &str) -> bool {
        let rule = self.policy.rules.iter().find(|it| it.name == rule).unwrap();
        Key::from_text(rule, text).unwrap().digest
            == Key::new(rule, &[(0, user.to_string())]).digest
    }

    /// Returns when the cluster is whole again. A proxy stops during every third fault of Redis.
    pub fn cause_fault(&mut self) {
        let (primaries, replicas): (Vec<usize>, Vec<usize>) =
            (0..6).partition(|node| self.cluster.shards[*node].info("role") == "master");
        let (primary, replica) =
            (*self.random.choice(&primaries).unwrap(), *self.random.choice(&replicas).unwrap());
        let fault = ["kill", "freeze", "failover", "reshard", "none"][self.random.usize(..5)];
        *self.faults.entry(fault).or_default() += 1;
        match fault {
            "kill" => self.cluster.shards[primary].process.kill(),
            "freeze" => self.cluster.shards[primary].process.signal("STOP"),
            "failover" => self.cluster.shards[replica]
                .run(["CLUSTER FAILOVER", "CLUSTER FAILOVER FORCE"][self.random.usize(..2)]),
            "reshard" => self.move_a_slot(primary, &primaries),
            _ => {}
        }
        pause(self.random.u64(300..6_000));
        if fault == "none" || self.random.u8(..3) == 0 {
            self.stop_a_proxy();
        }
        match fault {
            "kill" => self.cluster.shards[primary].restart(),
            "freeze" => self.cluster.shards[primary].process.signal("CONT"),
            _ => {}
        }
        pause(3_000);
        eventually(60, "the cluster is whole", || {
            let is_in_step = |node: &&Redis| node.info("master_link_status") == "up";
            self.cluster.is_up() && self.cluster.shards.iter().filter(is_in_step).count() == 3
        });
    }

    fn move_a_slot(&mut self, from: usize, primaries: &[usize]) {
        let books: Vec<String> = self.cluster.shards[from].query("KEYS *:book");
        let to = *primaries.iter().find(|node| **node != from).unwrap();
        if let Some(book) = self.random.choice(&books) {
            self.cluster.move_slot(hash_slot(book.as_bytes()), from, to, || pause(300));
        }
    }

    fn stop_a_proxy(&mut self) {
        let (number, how) =
            (self.random.usize(..2), ["hot restart", "TERM", "KILL"][self.random.usize(..3)]);
        let proxy = &mut self.proxies[number];
        *self.faults.entry(how).or_default() += 1;
        if how == "hot restart" {
            proxy.hot_restart();
            return self.stops.push((number, Instant::now()));
        }
        proxy.process.signal(how);
        self.stops.push((number, Instant::now()));
        eventually(30, "the proxy stops", || proxy.process.has_exited());
        proxy.start_again();
    }
}
