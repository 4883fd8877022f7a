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

    /// Makes one server a copy of another.
    pub fn copy(&mut self, from: usize, to: usize) {
        let script = "for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', ARGV[1]) end";
        self.query::<()>(to, &redis::cmd("FLUSHDB"));
        self.query::<()>(from, redis::cmd("EVAL").arg(script).arg(0).arg(to));
    }

    /// Gives the replies to a message's calls.
    pub fn run(&mut self, server: usize, message: &[u8], now: Micros) -> Vec<u8> {
        let commands = commands(message);
        self.run_each(&commands.iter().map(|it| (server, &it[..])).collect::<Vec<_>>(), now)
            .concat()
    }

    /// Runs each call on its server. A script that fails is a failure of the test.
    pub fn run_each(&mut self, calls: &[(usize, &[&[u8]])], now: Micros) -> Vec<Vec<u8>> {
        let (mut bytes, mut is_loaded) = (Vec::new(), Vec::new());
        for &(server, command) in calls {
            let digest = if command[0] == b"EVAL" {
                self.load(server, command[1])
            } else {
                command[1].to_vec()
            };
            if *is_loaded.push_mut(self.loaded.contains(&(server, digest.clone()))) {
                redis::cmd("SELECT").arg(server).write_packed_command(&mut bytes);
                let mut call = redis::cmd("EVALSHA");
                call.arg(&self.digests[&digest])
                    .arg(&command[2..])
                    .arg(now)
                    .write_packed_command(&mut bytes);
            }
        }
        let count = 2 * is_loaded.iter().filter(|it| **it).count();
        let replies =
            (count > 0).then(|| self.connection.req_packed_commands(&bytes, 0, count).unwrap());
        let mut replies = replies.into_iter().flatten();
        let encode = |is_loaded: bool| match is_loaded.then(|| replies.nth(1).unwrap()) {
            Some(redis::Value::BulkString(reply)) => {
                let mut out = Vec::new();
                resp::write_bulk(&mut out, &[&reply]);
                out
            }
            Some(other) => panic!("{other:?}"),
            None => b"-NOSCRIPT No matching script\r\n".to_vec(),
        };
        is_loaded.into_iter().map(encode).collect()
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
