//! The client's address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;

use crate::policy::{ClientIp, Networks};

/// With or without a port or brackets. An IPv4 address mapped into IPv6 is the IPv4 address.
fn parse(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    let with_port = text.parse::<SocketAddr>().map(|socket| socket.ip());
    let address = with_port.or_else(|_| text.trim_matches(['[', ']']).parse());
    address.ok().map(|address| address.to_canonical())
}

/// `headers` gives the values of one.
pub(super) fn find<'a>(
    peer: Option<&[u8]>,
    settings: &ClientIp,
    headers: impl Fn(&str) -> Vec<&'a [u8]>,
) -> Option<IpAddr> {
    let (peer, trusted) = (peer.and_then(parse), &settings.trusted_proxies);
    if trusted.is_empty() {
        return peer;
    }
    let name =
        settings.header.as_deref().filter(|_| peer.is_some_and(|peer| trusted.contains(peer)));
    // A proxy that adds to the header, and does not replace it, has the last word.
    let told =
        name.and_then(|name| parse(headers(name).last()?.rsplit(|byte| *byte == b',').next()?));
    told.or_else(|| behind_proxies(peer, &headers("x-forwarded-for"), trusted))
}

/// Walks `x-forwarded-for` from the right, past trusted entries, stopping at the last valid one.
fn behind_proxies(
    peer: Option<IpAddr>,
    forwarded_for: &[&[u8]],
    trusted: &Networks,
) -> Option<IpAddr> {
    let entries = forwarded_for.iter().rev().flat_map(|header| header.rsplit(|&byte| byte == b','));
    // For a peer on loopback, Envoy appends the machine's own address instead.
    let on_loopback = peer.filter(IpAddr::is_loopback);
    let entries = entries.skip(on_loopback.iter().len()).map_while(parse);
    let mut client = peer;
    for address in on_loopback.into_iter().chain(entries) {
        client = Some(address);
        if !trusted.contains(address) {
            break;
        }
    }
    client
}

/// The IPv4 client that a translator in the server's own network stands for (RFC 6052, RFC 2765).
pub(super) fn translated(address: IpAddr) -> Option<IpAddr> {
    let IpAddr::V6(address) = address else { return None };
    let is_translated =
        matches!(address.segments(), [0x64, 0xff9b, 0, 0, 0, 0, ..] | [0, 0, 0, 0, 0xffff, 0, ..]);
    is_translated.then(|| Ipv4Addr::from_bits(address.to_bits() as u32).into())
}

/// The address as a key. One IPv6 client has a whole prefix to itself, except in the ranges that
/// carry IPv4 clients.
pub(super) fn client(address: IpAddr, ipv4_prefix: u8, ipv6_prefix: u8) -> String {
    let carried = |bits: u128| (Ipv4Addr::from_bits(bits as u32).into(), ipv4_prefix);
    let (address, prefix) = match translated(address).unwrap_or(address) {
        IpAddr::V6(v6) => match v6.segments() {
            // Teredo, 6to4, and IPv4-compatible addresses.
            [0x2001, 0, ..] => carried(!v6.to_bits()),
            [0x2002, ..] => carried(v6.to_bits() >> 80),
            [0, 0, 0, 0, 0, 0, 1..=u16::MAX, _] => carried(v6.to_bits()),
            // A local translator's (RFC 8215), which may put the IPv4 address anywhere.
            [0x64, 0xff9b, 1, ..] => (address, 128),
            _ => (address, ipv6_prefix),
        },
        v4 => (v4, ipv4_prefix),
    };
    match IpNet::new(address, prefix) {
        Ok(network) if prefix < network.max_prefix_len() => network.trunc().to_string(),
        _ => address.to_string(),
    }
}
