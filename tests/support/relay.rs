//! A network in front of Redis that can be made to misbehave.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::process::{Background, free_port};

const MAX_RECORDED_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    None,
    Slow(Duration),
    /// Passes on the start of a reply, and hangs up.
    CutReplies,
    /// Answers with a TLS alert.
    WrongProtocol,
    WebServer,
    /// New connections lead to this port.
    Moved(u16),
}

pub struct Relay {
    port: u16,
    trouble: Arc<Mutex<Trouble>>,
    /// The start of what Redis has been sent.
    sent: Arc<Mutex<Vec<u8>>>,
    _server: Background,
}

impl Relay {
    pub fn to(redis_port: u16) -> Self {
        Self::on(free_port(), redis_port)
    }

    pub fn on(port: u16, redis_port: u16) -> Self {
        let (trouble, sent) = (Arc::new(Mutex::new(Trouble::None)), Arc::default());
        let shared = (Arc::clone(&trouble), Arc::clone(&sent));
        let _server = Background::serve_on(port, move |client| {
            relay(client, redis_port, Arc::clone(&shared.0), Arc::clone(&shared.1))
        });
        Self { port, trouble, sent, _server }
    }

    /// What Redis has been sent since this was last asked.
    pub fn take_sent(&self) -> Vec<u8> {
        std::mem::take(&mut self.sent.lock().unwrap())
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn set(&self, trouble: Trouble) {
        *self.trouble.lock().unwrap() = trouble;
    }
}

async fn relay(
    mut client: TcpStream,
    redis_port: u16,
    trouble: Arc<Mutex<Trouble>>,
    sent: Arc<Mutex<Vec<u8>>>,
) -> Option<()> {
    let redis_port =
        if let Trouble::Moved(port) = *trouble.lock().unwrap() { port } else { redis_port };
    let mut redis = TcpStream::connect(("127.0.0.1", redis_port)).await.ok()?;
    redis.set_nodelay(true).ok()?;
    let trouble = || *trouble.lock().unwrap();
    let (mut command, mut reply) = (vec![0; 65_536], vec![0; 65_536]);
    loop {
        tokio::select! {
            read = client.read(&mut command) => {
                let command = &command[..read.ok().filter(|length| *length > 0)?];
                if let Some(mut sent) = sent.lock().ok().filter(|it| it.len() < MAX_RECORDED_BYTES) {
                    sent.extend(command);
                }
                match trouble() {
                    Trouble::WrongProtocol => client.write_all(b"\x15\x03\x01\x00\x02\x02F").await.ok()?,
                    Trouble::WebServer => client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.ok()?,
                    _ => redis.write_all(command).await.ok()?,
                }
            }
            read = redis.read(&mut reply) => {
                let reply = &reply[..read.ok().filter(|length| *length > 0)?];
                match trouble() {
                    Trouble::Slow(delay) => tokio::time::sleep(delay).await,
                    Trouble::CutReplies => return client.write_all(&reply[..reply.len().min(10)]).await.ok(),
                    _ => {}
                }
                client.write_all(reply).await.ok()?;
            }
        }
    }
}
