//! A connection to whichever Redis holds the counters.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use redis::cluster::ClusterClient;
use redis::{
    Client, ClientTlsConfig, Cmd, ConnectionAddr, ConnectionInfo, ConnectionLike, FromRedisValue,
    IntoConnectionInfo, Pipeline, RedisConnectionInfo, RedisResult, Role, TlsCertificates, Value,
};
use weir::policy::Policy;
use weir::time::{MILLISECOND, RedisTime, SECOND, Span};

use crate::input::redis_target::{ClientCertificate, Endpoint, Password, RedisFlags, RedisTarget};

const TIMEOUT: Duration = Duration::from_secs(3);
/// An empty value deletes its key.
const WRITE_ALL: &str = "for i, key in ipairs(KEYS) do
  if ARGV[2 * i] == '' then redis.call('DEL', key) else redis.call('SET', key, ARGV[2 * i], 'PX', ARGV[2 * i - 1]) end
end";

pub struct Connection {
    link: Box<dyn ConnectionLike>,
    dialer: Rc<Dialer>,
    /// `None` if each command goes to its key's shard.
    node: Option<Endpoint>,
}

pub struct Write {
    pub key: Vec<u8>,
    /// `None` deletes the key.
    pub value: Option<Vec<u8>>,
    pub life: Span,
}

/// How to get into any node.
struct Dialer {
    target: RedisTarget,
    password: Option<String>,
    certificates: TlsCertificates,
    database: i64,
    is_sharded: bool,
}

impl Connection {
    pub fn open(flags: &RedisFlags, policy: &Policy) -> Result<Self> {
        let dialer = Rc::new(Dialer::new(flags, policy)?);
        if dialer.target.discovers_shards(policy) {
            let link = Box::new(
                dialer.cluster().map_err(plainly).context("cannot reach the Redis Cluster")?,
            );
            return Ok(Self { link, dialer, node: None });
        }
        let mut troubles = Vec::new();
        for node in &dialer.target.nodes {
            let connect = || {
                let mut connection = Self::to_node(&dialer, node)?;
                let is_primary = dialer.target.nodes.len() == 1
                    || dialer.target.is_single_endpoint
                    || matches!(connection.query(&redis::cmd("ROLE"))?, Role::Primary { .. });
                anyhow::ensure!(is_primary, "Redis at {}:{} is a replica", node.host, node.port);
                Ok(connection)
            };
            match connect() {
                Ok(connection) => return Ok(connection),
                Err(error) => troubles.push(format!("{error:#}")),
            }
        }
        bail!(troubles.join("\n"))
    }

    fn to_node(dialer: &Rc<Dialer>, node: &Endpoint) -> Result<Self> {
        let link = dialer
            .node(node)
            .map_err(plainly)
            .with_context(|| format!("cannot reach Redis at {}:{}", node.host, node.port))?;
        Ok(Self { link: Box::new(link), dialer: Rc::clone(dialer), node: Some(node.clone()) })
    }

    /// A connection to each node that has keys of its own.
    pub fn primaries(&mut self) -> Result<Vec<Self>> {
        let mut nodes = Vec::from_iter(self.node.clone());
        if nodes.is_empty() {
            for range in self.query::<Vec<Vec<Value>>>(redis::cmd("CLUSTER").arg("SLOTS"))? {
                let Some([host, port, ..]) = range.get(2).and_then(Value::as_sequence) else {
                    continue;
                };
                // A node that does not know its own address gives none.
                let host = String::from_redis_value_ref(host).ok().filter(|host| !host.is_empty());
                let node = Endpoint {
                    host: host.unwrap_or(self.dialer.target.nodes[0].host.clone()),
                    port: u16::from_redis_value_ref(port)?,
                };
                nodes.extend((!nodes.contains(&node)).then_some(node));
            }
        }
        nodes.iter().map(|node| Self::to_node(&self.dialer, node)).collect()
    }

    /// Runs a command that is already in RESP.
    pub fn run<T: FromRedisValue>(&mut self, command: &[u8]) -> Result<T> {
        let reply = self.link.req_packed_command(command).and_then(Value::extract_error);
        Ok(T::from_redis_value(reply.map_err(plainly).context("the command failed in Redis")?)?)
    }

    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        self.run(&command.get_packed_command())
    }

    /// A command that fails has its error for a reply, unless the user may not run it at all.
    pub fn query_all(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>> {
        if pipeline.is_empty() {
            return Ok(Vec::new());
        }
        let replies = self
            .link
            .req_packed_commands(&pipeline.get_packed_pipeline(), 0, pipeline.len())
            .map_err(plainly)
            .context("the commands failed in Redis")?;
        match replies
            .iter()
            .find(|reply| matches!(reply, Value::ServerError(error) if error.code() == "NOPERM"))
        {
            Some(Value::ServerError(error)) => bail!("the commands failed in Redis: {error}"),
            _ => Ok(replies),
        }
    }

    /// The value of each key, or nothing.
    pub fn get_all(&mut self, keys: impl Iterator<Item = Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let mut pipeline = Pipeline::new();
        keys.for_each(|key| _ = pipeline.get(key));
        Ok(self
            .query_all(&pipeline)?
            .into_iter()
            .map(|reply| Vec::from_redis_value(reply).unwrap_or_default())
            .collect())
    }

    pub fn time(&mut self) -> Result<RedisTime> {
        // A cluster's client would put a bare `TIME` to every node.
        let (seconds, micros): (i64, i64) =
            self.query(redis::cmd("EVAL").arg("return redis.call('TIME')").arg(0))?;
        Ok(RedisTime(seconds * SECOND + micros))
    }

    /// All at once on one Redis, and one by one on shards.
    pub fn write(&mut self, writes: &[Write]) -> Result<()> {
        let size = if self.dialer.is_sharded { 1 } else { writes.len().max(1) };
        for (done, group) in writes.chunks(size).enumerate() {
            let mut command = redis::cmd("EVAL");
            command.arg(WRITE_ALL).arg(group.len());
            group.iter().for_each(|write| _ = command.arg(&write.key));
            group.iter().for_each(|write| {
                _ = command
                    .arg(write.life.0 / MILLISECOND + 1)
                    .arg(write.value.as_deref().unwrap_or_default())
            });
            self.query::<()>(&command).with_context(|| {
                format!(
                    "{done} of {} changes are known to be made, and it is safe to run this again",
                    writes.len()
                )
            })?;
        }
        Ok(())
    }
}

impl Dialer {
    fn new(flags: &RedisFlags, policy: &Policy) -> Result<Self> {
        let target = flags.target(policy, None)?;
        let password = target.password.as_ref().map(Password::reveal).transpose()?;
        let read = |path: &PathBuf| std::fs::read(path).with_context(|| path.display().to_string());
        let identity = |it: &ClientCertificate| {
            anyhow::Ok(ClientTlsConfig {
                client_cert: read(&it.chain)?,
                client_key: read(&it.key)?,
            })
        };
        let certificates = TlsCertificates {
            client_tls: target.client_certificate.as_ref().map(identity).transpose()?,
            root_cert: flags.redis_ca.as_ref().map(read).transpose()?,
        };
        Ok(Self {
            target,
            password,
            certificates,
            database: policy.redis.database,
            is_sharded: policy.redis.sharded,
        })
    }

    fn cluster(&self) -> RedisResult<redis::cluster::ClusterConnection> {
        let seeds = self
            .target
            .nodes
            .iter()
            .map(|node| self.information(node))
            .collect::<RedisResult<Vec<_>>>()?;
        let mut builder = ClusterClient::builder(seeds)
            .connection_timeout(TIMEOUT)
            .response_timeout(TIMEOUT)
            .retries(3);
        if self.target.tls {
            builder = builder.certs(self.certificates.clone());
        }
        builder.build()?.get_connection()
    }

    fn node(&self, node: &Endpoint) -> RedisResult<redis::Connection> {
        let client = match self.target.tls {
            true => Client::build_with_tls(self.information(node)?, self.certificates.clone())?,
            false => Client::open(self.information(node)?)?,
        };
        let mut connection = client.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        // A frozen Redis accepts a connection, and would run a reset whenever it thawed.
        redis::cmd("TIME").exec(&mut connection)?;
        Ok(connection)
    }

    fn information(&self, node: &Endpoint) -> RedisResult<ConnectionInfo> {
        let (host, port) = (node.host.clone(), node.port);
        let address = match self.target.tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host, port),
        };
        let mut settings =
            RedisConnectionInfo::default().set_skip_set_lib_name().set_db(self.database);
        if let Some(user) = &self.target.user {
            settings = settings.set_username(user);
        }
        if let Some(password) = &self.password {
            settings = settings.set_password(password);
        }
        Ok(address.into_connection_info()?.set_redis_settings(settings))
    }
}

/// Without its chain of causes, which repeat it.
fn plainly(error: redis::RedisError) -> anyhow::Error {
    if error.is_timeout() {
        anyhow::anyhow!("no answer within {TIMEOUT:?}")
    } else {
        anyhow::anyhow!("{error}")
    }
}
