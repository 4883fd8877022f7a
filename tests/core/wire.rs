//! RESP, the bridge's framing, and the script's replies.

use proptest::collection::vec;
use proptest::prelude::*;
use weir_bridge::{Bridge, Broken};
use weir_core::redis::call::Reply;
use weir_core::redis::resp::{self, Unreadable};
use weir_core::redis::{Cause, Failure};

use crate::fixtures::seeded;

fn values() -> impl Strategy<Value = Vec<u8>> {
    let bulk = vec(prop_oneof![any::<u8>(), Just(b'\r'), Just(b'\n')], 0..40);
    let scalars = prop_oneof![
        bulk.prop_map(
            |bytes| [format!("${}\r\n", bytes.len()).as_bytes(), &bytes, b"\r\n"].concat()
        ),
        "[-+][ -~]{0,20}\r\n|:-?[0-9]{1,9}\r\n|[$*]-1\r\n".prop_map(String::into_bytes),
    ];
    scalars.prop_recursive(3, 20, 4, |inner| {
        vec(inner, 0..4).prop_map(|items| {
            [format!("*{}\r\n", items.len()).into_bytes(), items.concat()].concat()
        })
    })
}

/// Bytes that are often nearly RESP.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        values(),
        vec(any::<u8>(), 0..6),
        "[$*][-0-9]{0,21}\r?\n?".prop_map(String::into_bytes)
    ];
    vec(piece, 0..5).prop_map(|pieces| pieces.concat())
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_value_is_read_whole_or_found_incomplete(value in values(), after in noise()) {
        let bytes = [value.as_slice(), &after].concat();
        prop_assert_eq!(resp::read(&bytes).map(|(_, rest)| rest), Ok(after.as_slice()));
        for cut in 0..value.len() {
            prop_assert_eq!(resp::read(&value[..cut]), Err(Unreadable::Incomplete));
        }
    }

    #[test]
    fn the_bridge_pairs_messages_wherever_they_are_cut(
        messages in vec(vec((values(), values()), 1..4), 1..4),
        size in 1..50_usize,
    ) {
        let commands: Vec<Vec<u8>> = messages.iter().map(|calls| calls.iter().flat_map(|it| it.0.clone()).collect()).collect();
        let replies: Vec<Vec<u8>> = messages.iter().map(|calls| calls.iter().flat_map(|it| it.1.clone()).collect()).collect();
        let all_framed = |messages: &[Vec<u8>]| messages.iter().flat_map(|it| framed(it)).collect::<Vec<_>>();
        let mut bridge = Bridge::default();
        let sent: Vec<u8> = all_framed(&commands).chunks(size).flat_map(|it| bridge.unframe(it).unwrap()).collect();
        prop_assert_eq!(sent, commands.concat());
        let answered: Vec<u8> = replies.concat().chunks(size).flat_map(|it| bridge.frame(it).unwrap()).collect();
        prop_assert_eq!(answered, all_framed(&replies));
        prop_assert_eq!(bridge.frame(b"+unasked\r\n"), Err(Broken));
    }

    #[test]
    fn noise_is_never_passed_on_as_anything_else(bytes in noise(), items in 0..3_usize) {
        let mut bridge = Bridge::default();
        if let Ok(commands) = bridge.unframe(&framed(&bytes)) {
            prop_assert_eq!(&commands, &bytes);
            prop_assert_eq!(bridge.frame(&bytes), Ok(framed(&bytes)));
        }
        if let Reply::Ran { results, .. } = Reply::read(&resp::Value::Bulk(&bytes), items) {
            prop_assert_eq!(results.len(), items);
        }
    }
}

#[test]
fn the_bridge_refuses_what_it_cannot_bound() {
    for bytes in
        [b"\x00\xff\xff\xff\xff".as_slice(), b"\x01\x00\x00\x00\x01x", b"PRI * HTTP/2.0\r\n"]
    {
        assert_eq!(Bridge::default().unframe(bytes), Err(Broken));
    }
    assert_eq!(Bridge::default().unframe(&framed(b"+\r\n").repeat(5000)), Err(Broken));
    assert_eq!(resp::read(b"$99999999999\r\n"), Err(Unreadable::Malformed));
    assert_eq!(resp::read(&b"*1\r\n".repeat(100_000)), Err(Unreadable::Incomplete));
}

#[test]
fn errors_say_whether_the_call_may_have_run() {
    for (text, failure) in [
        ("no upstream host", Failure::before_running(Cause::Connection)),
        ("upstream failure", Failure::maybe_after_running(Cause::Connection)),
        ("OOM command not allowed", Failure::before_running(Cause::OutOfMemory)),
        (
            "ERR Error running script (call to f_1): @user_script:9: -READONLY You",
            Failure::before_running(Cause::ReadOnly),
        ),
        ("TRYAGAIN Multiple keys", Failure::before_running(Cause::Cluster)),
        ("ERR CROSSSLOT Keys in request", Failure::before_running(Cause::Cluster)),
        ("ERR something new", Failure::maybe_after_running(Cause::Other)),
    ] {
        assert_eq!(Failure::from_error(text.as_bytes()), failure, "{text}");
    }
}
