//! A connection to whichever Redis holds the counters.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use redis::cluster::ClusterClient;
use redis::{
    Client, ConnectionAddr, ConnectionInfo, ConnectionLike, FromRedisValue, IntoConnectionInfo,
};
use redis::{ClientTlsConfig, RedisConnectionInfo, Role, TlsCertificates};
use weir::policy::Policy;

use crate::redis_target::{ClientCertificate, Endpoint, Password, RedisFlags, RedisTarget};

const TIMEOUT: Duration = Duration::from_secs(3);

pub struct Connection(Box<dyn ConnectionLike>);

impl Connection {
    /// Runs a command that is already in RESP.
    pub fn run<T: FromRedisValue>(&mut self, command: &[u8]) -> Result<T> {
        let reply = self.0.req_packed_command(command).and_then(redis::Value::extract_error);
        Ok(T::from_redis_value(reply.map_err(plainly).context("the command failed in Redis")?)?)
    }
}

pub fn open(flags: &RedisFlags, policy: &Policy) -> Result<Connection> {
    let target = flags.target(policy, None)?;
    let password = target.password.as_ref().map(Password::reveal).transpose()?;
    let read = |path: &PathBuf| std::fs::read(path).with_context(|| path.display().to_string());
    let identity = |it: &ClientCertificate| {
        anyhow::Ok(ClientTlsConfig { client_cert: read(&it.chain)?, client_key: read(&it.key)? })
    };
    let certificates = TlsCertificates {
        client_tls: target.client_certificate.as_ref().map(identity).transpose()?,
        root_cert: flags.redis_ca.as_ref().map(read).transpose()?,
    };
    let nodes = target
        .nodes
        .iter()
        .map(|node| information(node, &target, policy.redis.database, password.as_deref()));
    let nodes = nodes.collect::<Result<Vec<_>>>()?;

    if target.discovers_shards(policy) {
        let mut builder = ClusterClient::builder(nodes)
            .connection_timeout(TIMEOUT)
            .response_timeout(TIMEOUT)
            .retries(3);
        if target.tls {
            builder = builder.certs(certificates);
        }
        let connection = builder.build().and_then(|client| client.get_connection());
        return Ok(Connection(Box::new(
            connection.map_err(plainly).context("cannot reach the Redis Cluster")?,
        )));
    }

    let mut troubles = Vec::new();
    for node in &nodes {
        let connect = || {
            let client = match target.tls {
                true => Client::build_with_tls(node.clone(), certificates.clone())?,
                false => Client::open(node.clone())?,
            };
            let mut connection = client.get_connection_with_timeout(TIMEOUT)?;
            connection.set_read_timeout(Some(TIMEOUT))?;
            // A frozen Redis accepts a connection, and would run a reset whenever it thawed.
            redis::cmd("TIME").exec(&mut connection)?;
            let is_primary = nodes.len() == 1
                || target.is_single_endpoint
                || matches!(redis::cmd("ROLE").query(&mut connection)?, Role::Primary { .. });
            Ok(is_primary.then_some(connection))
        };
        match connect() {
            Ok(Some(connection)) => return Ok(Connection(Box::new(connection))),
            Ok(None) => troubles.push(format!("Redis at {} is a replica", node.addr())),
            Err(error) => {
                troubles.push(format!("cannot reach Redis at {}: {}", node.addr(), plainly(error)))
            }
        }
    }
    bail!(troubles.join("\n"))
}

fn information(
    node: &Endpoint,
    target: &RedisTarget,
    database: i64,
    password: Option<&str>,
) -> Result<ConnectionInfo> {
    let (host, port) = (node.host.clone(), node.port);
    let address = match target.tls {
        true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        false => ConnectionAddr::Tcp(host, port),
    };
    let mut settings = RedisConnectionInfo::default().set_skip_set_lib_name().set_db(database);
    if let Some(user) = &target.user {
        settings = settings.set_username(user);
    }
    if let Some(password) = password {
        settings = settings.set_password(password);
    }
    Ok(address.into_connection_info()?.set_redis_settings(settings))
}

/// Without its chain of causes, which repeat it.
fn plainly(error: redis::RedisError) -> anyhow::Error {
    if error.is_timeout() {
        anyhow::anyhow!("no answer within {TIMEOUT:?}")
    } else {
        anyhow::anyhow!("{error}")
    }
}
