//! A set of addresses that can be searched in logarithmic time.

use crate::sort;
use std::net::IpAddr;

use ipnet::IpNet;

/// Networks, in order, and with none inside another.
#[derive(Clone)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    pub(super) fn new(networks: &[IpNet]) -> Self {
        let mut networks = networks.to_vec();
        sort::by_key(&mut networks, |network| (network.network(), network.prefix_len()));
        networks.dedup_by(|later, earlier| earlier.contains(&*later));
        Self(networks)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has_everything(&self) -> bool {
        self.0.iter().any(|network| network.prefix_len() == 0)
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|network| network.network() <= address);
        after
            .checked_sub(1)
            .and_then(|place| self.0.get(place))
            .is_some_and(|network| network.contains(&address))
    }
}
