use std::cell::RefCell;
use std::rc::Rc;

use serde_json::{Value, json};

use super::{ContextId, Flow};
use crate::request::HeaderMap;
use crate::request::body::role;
use crate::sandbox::{Downstream, Effect, Memory, Response, Sandbox};
use crate::time::{MILLISECOND, Monotonic, Now, Span, Wall};

type Client = Rc<RefCell<Downstream>>;

fn at(milliseconds: i64) -> Now {
    Now { monotonic: Monotonic(milliseconds * MILLISECOND), wall: Wall(milliseconds * MILLISECOND) }
}

fn sandbox() -> Sandbox {
    Sandbox::new(Memory::default(), 1, at(0))
}

fn local(mut rule: Value) -> String {
    rule["name"] = json!("rule");
    json!({"domain": "test", "store": "local", "rules": rule}).to_string()
}

fn client() -> Client {
    let mut headers = HeaderMap::default();
    headers.add(":path", b"/");
    headers.add("x-request-id", b"the same for all");
    Downstream::new(Rc::new(headers))
}

/// Takes a request through a chain of filters and back, and says whether it reached the upstream.
fn passes(sandbox: &mut Sandbox, chain: &[ContextId]) -> bool {
    let (client, mut contexts) = (client(), Vec::new());
    client.borrow_mut().response = Response::new(200);
    let has_passed = chain.iter().all(|root| {
        contexts.push(sandbox.create(*root, &client));
        sandbox.request(*contexts.last().unwrap()) == Flow::Continue
    });
    contexts.iter().rev().for_each(|context| sandbox.respond(*context));
    contexts.iter().for_each(|context| assert!(sandbox.finish(*context)));
    has_passed
}

fn count_passing(sandbox: &mut Sandbox, chain: &[ContextId], requests: usize) -> usize {
    (0..requests).filter(|_| passes(sandbox, chain)).count()
}

/// An admitted request whose chain a redirect has ended.
fn redirected(sandbox: &mut Sandbox, root: ContextId) -> Client {
    assert_eq!(count_passing(sandbox, &[root], 200), 200);
    let client = client();
    let context = sandbox.create(root, &client);
    assert_eq!(sandbox.request(context), Flow::Continue);
    assert_eq!(client.borrow().note(super::charges::NOTE), None);
    client.borrow_mut().details = "internal_redirect";
    sandbox.finish(context);
    client.borrow_mut().details = "";
    client
}

fn wait_until(sandbox: &mut Sandbox, root: ContextId, milliseconds: i64) {
    sandbox.set_time(at(milliseconds));
    sandbox.tick(root);
}

#[test]
fn a_tighter_second_filter_holds_and_the_shared_counter_is_charged_once() {
    for algorithm in ["tokenBucket", "fixedWindow", "slidingWindow"] {
        let mut sandbox = sandbox();
        let policy = |limit| local(json!({"algorithm": algorithm, "limit": limit, "per": "1m"}));
        let [loose, tight] = [100, 2].map(|limit| sandbox.configure(&policy(limit)).unwrap());
        assert_eq!(count_passing(&mut sandbox, &[loose, tight], 5), 2, "{algorithm}");
        // A bucket refills at the tighter rate.
        sandbox.set_time(at(20_000));
        assert_eq!(count_passing(&mut sandbox, &[loose, tight], 1), 0, "{algorithm}");
        assert_eq!(count_passing(&mut sandbox, &[loose], 200), 98, "{algorithm}");
    }
}

#[test]
fn one_configuration_twice_in_a_chain_charges_once_for_good() {
    let mut sandbox = sandbox();
    let root = sandbox.configure(&local(json!({"limit": 300, "per": "1m"}))).unwrap();
    assert_eq!(count_passing(&mut sandbox, &[root, root], 400), 300);
}

#[test]
fn a_permit_follows_a_redirect_past_a_slow_neighbour_to_its_end() {
    for is_denied in [false, true] {
        let mut sandbox = sandbox();
        let root =
            sandbox.configure(&local(json!({"algorithm": "concurrency", "limit": 1}))).unwrap();
        let client = redirected(&mut sandbox, root);
        wait_until(&mut sandbox, root, 1_500);
        assert!(!passes(&mut sandbox, &[root]));
        let context = sandbox.create(root, &client);
        assert!(is_denied || sandbox.request(context) == Flow::Continue);
        assert!(!passes(&mut sandbox, &[root]));
        sandbox.finish(context);
        assert!(passes(&mut sandbox, &[root]));
    }
}

#[test]
fn a_permit_is_freed_if_a_redirect_leads_round_the_filter() {
    let mut sandbox = sandbox();
    let root = sandbox.configure(&local(json!({"algorithm": "concurrency", "limit": 1}))).unwrap();
    redirected(&mut sandbox, root);
    let is_free = [14_999, 15_000].map(|time| {
        wait_until(&mut sandbox, root, time);
        passes(&mut sandbox, &[root])
    });
    assert_eq!(is_free, [false, true]);
}

#[test]
fn counts_are_added_up_under_load_and_none_is_lost() {
    let mut sandbox = sandbox();
    let root = sandbox.configure(&local(json!({"limit": 1_000, "per": "1m"}))).unwrap();
    while sandbox.next_effect().is_some() {}
    count_passing(&mut sandbox, &[root], 1_000);
    wait_until(&mut sandbox, root, 100);
    let effects = std::iter::from_fn(|| sandbox.next_effect());
    let counts: Vec<u64> = effects
        .filter_map(|it| if let Effect::Count(_, count) = it { Some(count) } else { None })
        .collect();
    assert_eq!((counts.len(), counts.iter().sum()), (65, 1_000));
}

#[test]
fn the_body_reader_hands_a_field_to_the_limiter_or_lets_go_if_it_is_never_shown_one() {
    let mut sandbox = sandbox();
    let policy = local(json!({"key": "body.user", "limit": 1, "per": "1m"}));
    let limiter = sandbox.configure(&policy).unwrap();
    let mut status = |user: &str, is_shown: bool| {
        let reader = sandbox.configure(&role::configuration(&policy, false)).unwrap();
        let (client, body) = (client(), json!({"user": user}).to_string());
        let [first, second] = [reader, limiter].map(|root| sandbox.create(root, &client));
        assert_eq!(sandbox.call(first, |vm, id| vm.on_request_headers(id, false)), Flow::Pause);
        client.borrow_mut().request_body = body.clone().into();
        while sandbox.next_effect().is_some() {}
        if is_shown {
            assert_eq!(sandbox.call(first, |vm, id| vm.on_request_body(id, 5, false)), Flow::Pause);
            assert_eq!(
                sandbox.call(first, |vm, id| vm.on_request_body(id, body.len(), true)),
                Flow::Continue
            );
        } else {
            sandbox.tick(reader);
            assert_eq!(sandbox.next_effect(), Some(Effect::Resume(first)));
        }
        sandbox.call(second, |vm, id| vm.on_request_headers(id, false));
        std::iter::from_fn(|| sandbox.next_effect())
            .find_map(|it| if let Effect::Reply(_, status) = it { Some(status) } else { None })
    };
    let statuses = [("ada", true), ("bob", true), ("ada", true), ("eve", false)];
    assert_eq!(
        statuses.map(|(user, is_shown)| status(user, is_shown)),
        [None, None, Some(429), Some(503)]
    );
}

#[test]
fn a_request_that_waits_speeds_the_tick_up_before_the_root_has_run() {
    let mut sandbox = sandbox();
    let policy = json!({"domain": "test", "rules": {"name": "rule", "limit": 9, "per": "1s"}});
    let root = sandbox.configure(&policy.to_string()).unwrap();
    let context = sandbox.create(root, &client());
    assert_eq!(sandbox.request(context), Flow::Pause);
    let ticks = std::iter::from_fn(|| sandbox.next_effect())
        .filter_map(|it| if let Effect::SetTick(_, period) = it { period } else { None });
    assert_eq!(ticks.last(), Some(Span::milliseconds(10)));
}

#[test]
fn a_new_policy_s_first_heartbeat_is_timed_from_when_it_is_sent() {
    let mut sandbox = sandbox();
    let first = sandbox.configure(&local(json!({"limit": 9, "per": "1s"}))).unwrap();
    assert!(passes(&mut sandbox, &[first]));
    let rule = json!({"name": "rule", "limit": 9, "per": "1s", "onRedisError": "deny"});
    let root = sandbox.configure(&json!({"domain": "test", "rules": rule}).to_string()).unwrap();
    let effects: Vec<Effect> = std::iter::from_fn(|| sandbox.next_effect()).collect();
    assert_eq!(effects.last(), Some(&Effect::SetTick(root, Some(Span::milliseconds(1)))));

    wait_until(&mut sandbox, root, 200);
    assert!(std::iter::from_fn(|| sandbox.next_effect()).any(|it| matches!(it, Effect::Send(..))));
    let context = sandbox.create(root, &client());
    assert_eq!(sandbox.request(context), Flow::Pause);
    assert!(
        !std::iter::from_fn(|| sandbox.next_effect()).any(|it| matches!(it, Effect::Reply(..)))
    );
}

#[test]
fn a_filter_that_stands_twice_charges_once_whenever_that_begins_and_no_id_spares_a_request() {
    let mut sandbox = sandbox();
    let root = sandbox.configure(&local(json!({"limit": 310, "per": "1d"}))).unwrap();
    assert_eq!(count_passing(&mut sandbox, &[root], 299), 299);
    let open = sandbox.create(root, &client());
    assert_eq!(sandbox.request(open), Flow::Continue);
    assert_eq!(count_passing(&mut sandbox, &[root, root], 20), 10);
}
