//! The client's address.

use std::net::{IpAddr, SocketAddr};

use ipnet::{IpNet, Ipv6Net};

/// With or without a port or brackets. An IPv4 address mapped into IPv6 is the IPv4 address.
pub(super) fn parse(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    let with_port = text.parse::<SocketAddr>().map(|socket| socket.ip());
    let address = with_port.or_else(|_| text.trim_matches(['[', ']']).parse());
    address.ok().map(|address| address.to_canonical())
}

/// Walks `x-forwarded-for` from the right, past trusted entries, stopping at the last valid one.
pub(super) fn behind_proxies(
    peer: Option<IpAddr>,
    forwarded_for: &[&[u8]],
    trusted: &[IpNet],
) -> Option<IpAddr> {
    let entries = forwarded_for.iter().rev().flat_map(|header| header.rsplit(|&byte| byte == b','));
    // For a peer on loopback, Envoy appends the machine's own address instead.
    let on_loopback = peer.filter(IpAddr::is_loopback);
    let entries = entries.skip(on_loopback.iter().len()).map_while(parse);
    let mut client = peer;
    for address in on_loopback.into_iter().chain(entries) {
        client = Some(address);
        if !trusted.iter().any(|network| network.contains(&address)) {
            break;
        }
    }
    client
}

/// The address as a key. One IPv6 client has a whole prefix to itself.
pub(super) fn client(address: IpAddr, ipv6_prefix: u8) -> String {
    match address {
        IpAddr::V6(address) if ipv6_prefix < 128 => {
            Ipv6Net::new(address, ipv6_prefix).unwrap_or_default().trunc().to_string()
        }
        _ => address.to_string(),
    }
}
