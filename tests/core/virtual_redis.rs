//! A real Redis that runs Weir's scripts in virtual time. Each of its databases stands for a server.

use std::collections::{HashMap, HashSet};

use redis::{Connection, ConnectionLike};
use weir_core::redis::resp::{self, Value};
use weir_core::time::Micros;

use crate::support::Redis;

pub struct VirtualRedis {
    connection: Connection,
    /// From the digest of one of Weir's scripts to that of the same on the virtual clock.
    digests: HashMap<Vec<u8>, String>,
    /// The scripts that each server has been sent.
    loaded: HashSet<(usize, Vec<u8>)>,
}

/// The arguments of each command in a message.
pub fn commands(mut message: &[u8]) -> Vec<Vec<&[u8]>> {
    let mut commands = Vec::new();
    while !message.is_empty() {
        let after = resp::read(message).unwrap().1;
        let first = message.iter().position(|byte| *byte == b'\n').unwrap() + 1;
        let (mut rest, mut arguments) = (&message[first..message.len() - after.len()], Vec::new());
        while let Ok((Value::Bulk(argument), tail)) = resp::read(rest) {
            arguments.push(argument);
            rest = tail;
        }
        commands.push(arguments);
        message = after;
    }
    commands
}

/// It takes the time from its last argument.
pub fn on_virtual_clock(source: &str) -> String {
    format!("local redis = (function(...)\n{}end)(redis)\n{source}", include_str!("clock.lua"))
}

impl VirtualRedis {
    pub fn on(redis: &Redis) -> Self {
        Self {
            connection: redis.connect().unwrap(),
            digests: HashMap::new(),
            loaded: HashSet::new(),
        }
    }

    pub fn has_scripts(&self, server: usize) -> bool {
        self.loaded.iter().any(|(other, _)| *other == server)
    }

    pub fn has_script(&self, server: usize, command: &[&[u8]]) -> bool {
        command[0] == b"EVAL" || self.loaded.contains(&(server, command[1].to_vec()))
    }

    pub fn flush_scripts(&mut self, server: usize) {
        self.loaded.retain(|(other, _)| *other != server);
    }

    pub fn flush_all(&mut self) {
        self.loaded.clear();
        redis::cmd("FLUSHALL").exec(&mut self.connection).unwrap();
    }

    /// Runs any other command on a server.
    pub fn query<T: redis::FromRedisValue>(&mut self, server: usize, command: &redis::Cmd) -> T {
        let mut pipeline = redis::pipe();
        pipeline.cmd("SELECT").arg(server).ignore().add_command(command.clone());
        pipeline.query::<(T,)>(&mut self.connection).unwrap().0
    }

    /// Stores a value that does not expire.
    pub fn plant(&mut self, key: &[u8], value: &[u8]) {
        self.query::<()>(0, redis::cmd("SET").arg(key).arg(value));
        self.query::<()>(0, redis::cmd("HSET").arg("expiries").arg(key).arg(i64::MAX));
    }

    /// Gives the replies to a message's calls. A script that fails is a failure of the test.
    pub fn run(&mut self, server: usize, message: &[u8], now: Micros) -> Vec<u8> {
        let (mut bytes, mut is_loaded) =
            (redis::cmd("SELECT").arg(server).get_packed_command(), Vec::new());
        for command in commands(message) {
            let digest = if command[0] == b"EVAL" {
                self.load(server, command[1])
            } else {
                command[1].to_vec()
            };
            if *is_loaded.push_mut(self.has_script(server, &command)) {
                let mut call = redis::cmd("EVALSHA");
                call.arg(&self.digests[&digest])
                    .arg(&command[2..])
                    .arg(now)
                    .write_packed_command(&mut bytes);
            }
        }
        let count = is_loaded.iter().filter(|it| **it).count();
        let mut replies =
            self.connection.req_packed_commands(&bytes, 1, count).unwrap().into_iter();
        let mut out = Vec::new();
        for reply in is_loaded.into_iter().map(|it| it.then(|| replies.next().unwrap())) {
            match reply {
                Some(redis::Value::BulkString(reply)) => resp::write_bulk(&mut out, &[&reply]),
                Some(other) => panic!("{other:?}"),
                None => out.extend(b"-NOSCRIPT No matching script\r\n"),
            }
        }
        out
    }

    fn load(&mut self, server: usize, source: &[u8]) -> Vec<u8> {
        let digest = sha1_smol::Sha1::from(source).digest().to_string().into_bytes();
        self.digests.entry(digest.clone()).or_insert_with(|| {
            let source = on_virtual_clock(str::from_utf8(source).unwrap());
            redis::cmd("SCRIPT").arg("LOAD").arg(source).query(&mut self.connection).unwrap()
        });
        self.loaded.insert((server, digest.clone()));
        digest
    }
}
