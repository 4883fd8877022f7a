//! Elects the one replica that writes.

use std::cell::Cell;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{self, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{sleep, timeout};

use crate::output;

const NAME: &str = "weir-controller";
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A holder stops writing if it has not renewed for this long, which is before anyone may take over.
const HOLD_FOR: Duration = Duration::from_secs(10);
const TAKE_OVER_AFTER: Duration = Duration::from_secs(15);

pub struct Lease {
    api: Api<v1::Lease>,
    identity: String,
    renewed: Cell<Option<Instant>>,
}

impl Lease {
    pub fn new(client: &Client) -> Self {
        let identity =
            format!("{}_{}", std::env::var("HOSTNAME").unwrap_or_default(), output::wall_clock().0);
        Self { api: Api::default_namespaced(client.clone()), identity, renewed: Cell::default() }
    }

    pub fn is_held(&self) -> bool {
        self.renewed.get().is_some_and(|it| it.elapsed() < HOLD_FOR)
    }

    /// It never returns. Replicas' clocks may differ, so a lease has lapsed only when it has been seen not to change.
    pub async fn hold(&self, on_elected: impl Fn()) {
        let (mut seen, mut is_failing) = ((None, Instant::now()), false);
        loop {
            let (start, was_held) = (Instant::now(), self.is_held());
            let outcome = timeout(HOLD_FOR / 2, self.claim(&mut seen)).await;
            match outcome
                .map_err(|it| it.to_string())
                .and_then(|it| it.map_err(|it| it.to_string()))
            {
                Ok(is_held) => {
                    self.renewed.set(is_held.then_some(start));
                    is_failing = false;
                }
                Err(_) if std::mem::replace(&mut is_failing, true) => {}
                Err(cause) => output::log(format!(
                    "cannot claim the Lease {NAME}, and will keep trying: {cause}"
                )),
            }
            if self.is_held() && !was_held {
                output::log("this replica now leads");
                on_elected();
            }
            sleep(RENEW_EVERY).await;
        }
    }

    /// So that another need not wait.
    pub async fn release(&self) {
        let release = async {
            let lease =
                self.api.get(NAME).await.ok().filter(|it| holder(it) == Some(&self.identity))?;
            self.api
                .replace(NAME, &PostParams::default(), &v1::Lease { spec: None, ..lease })
                .await
                .ok()
        };
        _ = timeout(RENEW_EVERY, release).await;
    }

    /// `seen` is the lease's last version, and since when.
    async fn claim(&self, seen: &mut (Option<String>, Instant)) -> kube::Result<bool> {
        let mut lease = self.api.get_opt(NAME).await?.unwrap_or_default();
        if lease.metadata.resource_version != seen.0 {
            *seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        if holder(&lease).is_some_and(|it| *it != self.identity)
            && seen.1.elapsed() < TAKE_OVER_AFTER
        {
            return Ok(false);
        }
        lease.metadata.name = Some(NAME.to_owned());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(TAKE_OVER_AFTER.as_secs() as i32),
            renew_time: Timestamp::from_microsecond(output::wall_clock().0).ok().map(MicroTime),
            ..LeaseSpec::default()
        });
        let written = match seen.0 {
            Some(_) => self.api.replace(NAME, &PostParams::default(), &lease).await,
            None => self.api.create(&PostParams::default(), &lease).await,
        };
        match written {
            Err(kube::Error::Api(it)) if it.code == 409 => Ok(false),
            written => written.map(|_| true),
        }
    }
}

fn holder(lease: &v1::Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref()
}
