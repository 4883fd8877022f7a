//! A network in front of Redis that can be made to misbehave.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::process::Background;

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
    _server: Background,
}

impl Relay {
    pub fn to(redis_port: u16) -> Self {
        let trouble = Arc::new(Mutex::new(Trouble::None));
        let shared = Arc::clone(&trouble);
        let (_server, port) =
            Background::serve(move |client| relay(client, redis_port, Arc::clone(&shared)));
        Self { port, trouble, _server }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn set(&self, trouble: Trouble) {
        *self.trouble.lock().unwrap() = trouble;
    }
}

async fn relay(mut client: TcpStream, redis_port: u16, trouble: Arc<Mutex<Trouble>>) -> Option<()> {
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
