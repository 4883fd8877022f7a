//! Turns the filter's gRPC messages into plain RESP, and Redis's replies back into messages.
//!
//! A message is a zero byte, a big-endian 32-bit length, and some commands. The message that
//! answers it holds as many replies.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::resp::{self, MAX_BYTES, Unreadable};

const HEADER_BYTES: usize = 5;
/// Far more than the filter leaves unanswered.
const MAX_UNANSWERED: usize = 4_096;

/// The connection carries something else, and must be closed.
#[derive(Debug, PartialEq, Eq)]
pub struct Broken;

/// One connection. Envoy cannot hold bytes back for a network filter, so partial ones wait here.
#[derive(Default)]
pub struct Bridge {
    requests: Vec<u8>,
    /// For each unanswered message, the replies that it still lacks.
    lacking: VecDeque<usize>,
    replies: Vec<u8>,
    /// How much of `replies` is whole replies to the oldest message.
    counted: usize,
}

impl Bridge {
    /// Takes bytes from the filter, and gives the commands of the messages that they complete.
    pub fn unframe(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Broken> {
        self.requests.extend_from_slice(bytes);
        let (mut commands, mut rest) = (Vec::new(), self.requests.as_slice());
        while let Some((&[flag, ref length @ ..], body)) = rest.split_first_chunk::<HEADER_BYTES>()
        {
            let length = u32::from_be_bytes(*length) as usize;
            if flag != 0
                || length == 0
                || length > MAX_BYTES
                || self.lacking.len() >= MAX_UNANSWERED
            {
                return Err(Broken);
            }
            let Some((message, tail)) = body.split_at_checked(length) else { break };
            self.lacking.push_back(count_values(message)?);
            commands.extend_from_slice(message);
            rest = tail;
        }
        self.requests.drain(..self.requests.len() - rest.len());
        Ok(commands)
    }

    /// Takes bytes from Redis, and gives the messages that they complete.
    pub fn frame(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Broken> {
        self.replies.extend_from_slice(bytes);
        let mut messages = Vec::new();
        while let Some(uncounted @ [_, ..]) = self.replies.get(self.counted..) {
            let lacking = self.lacking.front_mut().ok_or(Broken)?;
            match resp::read(uncounted) {
                Ok((_, rest)) => self.counted = self.replies.len() - rest.len(),
                Err(Unreadable::Incomplete) => break,
                Err(Unreadable::Malformed) => return Err(Broken),
            }
            *lacking -= 1;
            if *lacking == 0 {
                self.lacking.pop_front();
                messages.push(0);
                messages.extend_from_slice(&(self.counted as u32).to_be_bytes());
                messages.extend_from_slice(self.replies.drain(..self.counted).as_slice());
                self.counted = 0;
            }
        }
        if self.replies.len() > MAX_BYTES { Err(Broken) } else { Ok(messages) }
    }
}

fn count_values(mut message: &[u8]) -> Result<usize, Broken> {
    let mut count = 0;
    while !message.is_empty() {
        (_, message) = resp::read(message).map_err(|_| Broken)?;
        count += 1;
    }
    Ok(count)
}
