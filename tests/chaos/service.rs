//! An upstream that counts what it serves: one unit for a request, or a stream of tokens for up to 15 s.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::http;
use crate::support::process::Background;

const TOKENS_PER_EVENT: i64 = 7;

#[derive(Clone)]
pub struct Use {
    pub rule: String,
    pub user: usize,
    pub proxy: usize,
    pub units: i64,
    pub time: Instant,
}

pub struct Service {
    pub port: u16,
    uses: Arc<Mutex<Vec<Use>>>,
    _server: Background,
}

impl Service {
    pub fn start() -> Self {
        let uses = Arc::<Mutex<Vec<Use>>>::default();
        let shared = Arc::clone(&uses);
        let (_server, port) =
            Background::serve(move |connection| serve(connection, Arc::clone(&shared)));
        Self { port, uses, _server }
    }

    pub fn uses(&self) -> Vec<Use> {
        self.uses.lock().unwrap().clone()
    }
}

async fn serve(mut connection: TcpStream, uses: Arc<Mutex<Vec<Use>>>) -> Option<()> {
    let mut buffer = Vec::new();
    loop {
        let request = http::read(&mut connection, &mut buffer).await?;
        let [user, proxy] =
            ["x-user", "x-proxy"].map(|name| request.number(name).unwrap() as usize);
        let rule = &request.path[1..];
        let note = |units| {
            uses.lock().unwrap().push(Use {
                rule: rule.to_owned(),
                user,
                proxy,
                units,
                time: Instant::now(),
            })
        };
        if rule == "requests" {
            note(1);
            connection.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await.ok()?;
            continue;
        }
        connection
            .write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
            .await
            .ok()?;
        for count in 1..=fastrand::i64(1..70) {
            let event = format!("data: {{\"used\": {}}}\n\n", count * TOKENS_PER_EVENT);
            connection
                .write_all(format!("{:x}\r\n{event}\r\n", event.len()).as_bytes())
                .await
                .ok()?;
            note(TOKENS_PER_EVENT);
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        connection.write_all(b"0\r\n\r\n").await.ok()?;
    }
}
