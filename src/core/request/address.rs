//! The client's address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;

use super::forwarded;
use crate::policy::{ClientIp, Networks};

const FORWARDED_FOR: &str = "x-forwarded-for";

#[derive(Clone, Copy)]
pub(super) struct Client<'a> {
    pub address: Option<IpAddr>,
    /// The header in which a trusted proxy named someone, but not by an address.
    pub unreadable: Option<&'a str>,
}

/// With or without a port, brackets or a zone. An IPv4 address mapped into IPv6 is the IPv4 address.
fn parse(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    let bare = |text: &str| text.trim_start_matches('[').split([']', '%']).next()?.parse().ok();
    let with_port = text.parse::<SocketAddr>().ok().map(|socket| socket.ip());
    let address: IpAddr =
        with_port.or_else(|| bare(text)).or_else(|| bare(text.rsplit_once(':')?.0))?;
    Some(address.to_canonical())
}

/// `headers` gives the values of one.
pub(super) fn find<'a, 'h>(
    peer: Option<&[u8]>,
    settings: &'a ClientIp,
    headers: impl Fn(&str) -> Vec<&'h [u8]>,
) -> Client<'a> {
    let (peer, trusted) = (peer.and_then(parse), &settings.trusted_proxies);
    if trusted.is_empty() {
        return Client { address: peer, unreadable: None };
    }
    let name = settings.header.as_deref().filter(|_| peer.is_some_and(|it| trusted.contains(it)));
    let told = name.and_then(|name| Some((name, told(name, &headers(name), trusted)?)));
    if let Some((name, (address @ Some(_), is_cut_short))) = told {
        return Client { address, unreadable: is_cut_short.then_some(name) };
    }
    // For a peer on loopback, Envoy appends the machine's own address instead.
    let (on_loopback, forwarded_for) = (peer.filter(IpAddr::is_loopback), headers(FORWARDED_FOR));
    let entries = from_the_right(&forwarded_for).skip(on_loopback.iter().len()).map(parse);
    let (address, is_cut_short) = behind(trusted, on_loopback.map(Some).into_iter().chain(entries));
    let unreadable = told.map(|(name, _)| name).or(is_cut_short.then_some(FORWARDED_FOR));
    Client { address: address.or(peer), unreadable }
}

/// What `clientIp.header` says, if the request has it.
fn told(name: &str, values: &[&[u8]], trusted: &Networks) -> Option<(Option<IpAddr>, bool)> {
    // A proxy that adds to the header, and does not replace it, has the last word.
    let last = from_the_right(values).next()?;
    Some(match name {
        "forwarded" => {
            let nodes =
                values.iter().rev().flat_map(|value| forwarded::clients_from_the_right(value));
            behind(trusted, nodes.map(|node| parse(node?)))
        }
        // It always has a port, and no brackets to set that apart from an IPv6 address.
        "cloudfront-viewer-address" => {
            (last.get(..memchr::memrchr(b':', last).unwrap_or(last.len())).and_then(parse), false)
        }
        _ => (parse(last), false),
    })
}

fn from_the_right<'h>(values: &[&'h [u8]]) -> impl Iterator<Item = &'h [u8]> {
    values.iter().rev().flat_map(|value| value.rsplit(|&byte| byte == b','))
}

/// Walks past the trusted hops, nearest first. Also says whether one that cannot be read stopped it.
fn behind(
    trusted: &Networks,
    hops: impl Iterator<Item = Option<IpAddr>>,
) -> (Option<IpAddr>, bool) {
    let mut client = None;
    for hop in hops {
        let Some(address) = hop else { return (client, true) };
        client = Some(address);
        if !trusted.contains(address) {
            break;
        }
    }
    (client, false)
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
