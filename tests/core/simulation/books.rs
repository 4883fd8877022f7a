//! The credit that the simulation's clients buy, and the books that Redis is left with.

use std::collections::BTreeSet;

use weir_core::redis::{Script, keys};
use weir_core::request::Counter;
use weir_core::stored::books::Window;
use weir_core::stored::values;
use weir_core::time::YEAR;

use super::scenario::MAIN;
use super::world::World;
use crate::fixtures::START;
use crate::virtual_redis::{VirtualRedis, on_virtual_clock};

pub const PURCHASE: i64 = 30;

pub fn buy_credit(world: &mut World) {
    let script = Script::new(0, include_str!("../../../src/cli/operate/credit.lua"), "");
    let counters = world.requests.iter().flat_map(|it| &it.claims).map(|claim| &claim.counter);
    let names = |it: &Counter| [keys::credit_name(it), keys::purchase_name(it, "first")];
    for keys in counters.filter(|it| it.is_account()).map(|it| names(it)).collect::<BTreeSet<_>>() {
        let mut command = redis::cmd("EVAL");
        command
            .arg(on_virtual_clock(&script.source))
            .arg(2)
            .arg(&keys)
            .arg(&[PURCHASE, YEAR, START]);
        world.redis.borrow_mut().query::<()>(MAIN, &command);
    }
}

/// An account's windows, and the credit that it has left.
pub fn read(redis: &mut VirtualRedis, counter: &Counter) -> (Vec<Window>, i64) {
    let [history, book, credit] = [keys::history_name, keys::book_name, keys::credit_name]
        .map(|name| redis.query::<Vec<u8>>(MAIN, redis::cmd("GET").arg(name(counter))));
    let mut windows = Window::from_history(&history).unwrap();
    windows.extend(Window::from_book(&book).map(|(window, _)| window));
    (windows, values::unpack(&credit).unwrap()[0])
}
