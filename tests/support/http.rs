//! HTTP/1.1 messages. Tests send bytes that a client library would refuse or tidy up.

use httparse::Status::Complete;

#[derive(Clone, Debug, Default)]
pub struct Message {
    /// Of a response.
    pub status: u16,
    /// Of a request.
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    /// The first message in `bytes` and its length, once it is whole.
    pub fn parse(bytes: &[u8]) -> Option<(Self, usize)> {
        let (mut message, mut fields) = (Self::default(), [httparse::EMPTY_HEADER; 64]);
        let (Complete(mut end), fields) = (if bytes.starts_with(b"HTTP/") {
            let mut response = httparse::Response::new(&mut fields);
            let parsed = response.parse(bytes).ok()?;
            message.status = response.code?;
            (parsed, response.headers)
        } else {
            let mut request = httparse::Request::new(&mut fields);
            let parsed = request.parse(bytes).ok()?;
            message.path = request.path?.to_owned();
            (parsed, request.headers)
        }) else {
            return None;
        };
        let owned = |field: &httparse::Header| {
            (field.name.to_lowercase(), String::from_utf8_lossy(field.value).into())
        };
        message.headers = fields.iter().map(owned).collect();

        if message.header("transfer-encoding").is_none() {
            let length = message.number("content-length").unwrap_or(0) as usize;
            message.body = bytes.get(end..end + length)?.to_vec();
            return Some((message, end + length));
        }
        loop {
            let Complete((start, length)) = httparse::parse_chunk_size(bytes.get(end..)?).ok()?
            else {
                return None;
            };
            let chunk = bytes.get(end + start..end + start + length as usize + 2)?;
            message.body.extend(&chunk[..length as usize]);
            end += start + chunk.len();
            if length == 0 {
                return Some((message, end));
            }
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.header(name)?.parse().ok()
    }

    pub fn remaining(&self) -> Option<u64> {
        self.number("x-ratelimit-remaining")
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

/// Reads the next message from a connection, keeping what follows it in `buffer`.
pub async fn read(connection: &mut tokio::net::TcpStream, buffer: &mut Vec<u8>) -> Option<Message> {
    loop {
        if let Some((message, length)) = Message::parse(buffer) {
            buffer.drain(..length);
            return Some(message);
        }
        buffer.reserve(4_096);
        tokio::io::AsyncReadExt::read_buf(connection, buffer)
            .await
            .ok()
            .filter(|read| *read > 0)?;
    }
}
