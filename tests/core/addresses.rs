//! The client's address, as proxies in front pass it on.

use proptest::prelude::*;
use weir_core::policy::{Attribute, address_from};
use weir_core::request::{Request, Warning};

use crate::fixtures::{policy, request, seeded};

const BALANCER: &str = "10.0.0.1";

/// The address, and whether the header was found unreadable.
fn client(header: &str, value: impl AsRef<[u8]>) -> (String, bool) {
    let policy = policy(&format!(
        "{{domain: test, clientIp: {{trustedProxies: 10.0.0.0/8, header: {header}}}, rules: []}}"
    ));
    let facts =
        request("/").from("10.0.0.1:80").with("x-forwarded-for", BALANCER).with(header, value);
    let request = Request::new(&policy, &facts);
    let address = address_from(&request.values(&Attribute::Ip, Default::default())[0]).unwrap();
    (address.to_string(), request.warnings() == [Warning::UnreadableAddress(header)])
}

#[test]
fn each_header_is_read_in_its_own_form_and_what_is_no_address_is_remarked_on() {
    for (header, value, expected) in [
        ("forwarded", "for=192.0.2.1;proto=https", Some("192.0.2.1")),
        ("forwarded", "proto=http; FOR=\"[2001:db8::1]:4711\"", Some("2001:db8::1")),
        (
            "forwarded",
            "for=198.51.100.1, for=\"192.0.2.1:_port\", for=10.0.0.2;by=10.0.0.1,",
            Some("192.0.2.1"),
        ),
        ("forwarded", "for=\"198.51.100.1, for=192.0.2.1", Some("192.0.2.1")),
        ("forwarded", "for=192.0.2.1;host=\"a\\\",for=198.51.100.1\"", Some("192.0.2.1")),
        ("forwarded", "for=192.0.2.1;for=198.51.100.1", None),
        ("forwarded", "for=192.0.2.1, for=unknown", None),
        ("cloudfront-viewer-address", "2001:db8:1:1:a:b:c:d:40001", Some("2001:db8:1:1:a:b:c:d")),
        ("cloudfront-viewer-address", "2001:db8::1:4000", Some("2001:db8::1")),
        ("cloudfront-viewer-address", "192.0.2.1:40001", Some("192.0.2.1")),
        ("x-real-ip", "2001:db8:1:1:a:b:c:d:40001", Some("2001:db8:1:1:a:b:c:d")),
        ("x-real-ip", "2001:db8::1:4000", Some("2001:db8::1:4000")),
        ("x-real-ip", "fe80::1%eth0", Some("fe80::1")),
        ("x-real-ip", "unknown", None),
    ] {
        assert_eq!(
            client(header, value),
            (expected.unwrap_or(BALANCER).to_owned(), expected.is_none()),
            "{value}"
        );
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn nothing_that_a_client_writes_in_forwarded_hides_what_the_proxy_adds(
        forged in "(for=|\"|\\\\|,|;| |198\\.51\\.100\\.1|\\[|=|.){0,20}",
        host in "(for=198\\.51\\.100\\.1|[\"\\\\,; a]){0,8}",
    ) {
        let host = host.replace('\\', "\\\\").replace('"', "\\\"");
        let found = client("forwarded", format!("{forged}, for=192.0.2.1;host=\"{host}\""));
        prop_assert_eq!(found, ("192.0.2.1".to_owned(), false));
        client("forwarded", forged);
    }
}
