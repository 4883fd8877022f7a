//! Where Redis is, and how to get in: the `--redis` flags.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

#[derive(clap::Args)]
#[command(next_help_heading = "Redis")]
pub struct RedisFlags {
    /// redis://[user@]host[:port], or rediss:// for TLS. Several are the seed nodes of a cluster if
    /// the policy sets redis.sharded, and otherwise a primary and its replicas in any order
    #[arg(long = "redis", value_name = "URL")]
    pub urls: Vec<String>,
    /// The certificates to trust for rediss:// [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub redis_ca: Option<PathBuf>,
    /// The environment variable that holds the password
    #[arg(long, value_name = "NAME", group = "password")]
    redis_password_env: Option<String>,
    /// The file that holds the password
    #[arg(long, value_name = "FILE", group = "password")]
    redis_password_file: Option<PathBuf>,
}

pub struct RedisTarget {
    pub nodes: Vec<Endpoint>,
    pub tls: bool,
    pub user: Option<String>,
    pub password: Option<Password>,
}

#[derive(Clone, PartialEq)]
pub struct Endpoint {
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

#[derive(Clone, PartialEq)]
pub enum Password {
    Variable(String),
    File(PathBuf),
    Literal(String),
}

impl RedisFlags {
    /// What the proxy must be given, in words.
    pub fn password_flag(&self) -> Option<String> {
        let variable =
            self.redis_password_env.as_ref().map(|name| format!("the environment variable {name}"));
        variable.or(self
            .redis_password_file
            .as_ref()
            .map(|path| format!("the file {}", path.display())))
    }

    /// `other_password` is one that a command's own flag refers to.
    pub fn target(&self, other_password: Option<Password>) -> Result<RedisTarget> {
        let mut targets = self.urls.iter().map(|url| parse_url(url).context("--redis"));
        let mut target = targets.next().context(
            "the policy counts in Redis, so give --redis redis://HOST[:PORT], or set `store: local`",
        )??;
        for other in targets {
            let other = other?;
            ensure!(
                (other.tls, &other.user, &other.password)
                    == (target.tls, &target.user, &target.password),
                "every --redis must have the same scheme, user and password"
            );
            target.nodes.extend(
                other
                    .nodes
                    .into_iter()
                    .filter(|node| !target.nodes.contains(node))
                    .collect::<Vec<_>>(),
            );
        }
        let variable = self.redis_password_env.clone().map(Password::Variable);
        let file = self.redis_password_file.as_ref().map(std::path::absolute).transpose()?;
        if let Some(password) = variable.or(file.map(Password::File)).or(other_password) {
            ensure!(
                target.password.is_none(),
                "--redis has a password, and so does another flag; give one"
            );
            target.password = Some(password);
        }
        ensure!(
            target.user.is_none() || target.password.is_some(),
            "--redis names a user, so give --redis-password-env or --redis-password-file"
        );
        ensure!(
            target.tls || self.redis_ca.is_none(),
            "--redis-ca is for TLS, so the URL must begin rediss://"
        );
        Ok(target)
    }
}

// A URL may hold a password, so no message here repeats it.
fn parse_url(text: &str) -> Result<RedisTarget> {
    const FORM: &str = "must be redis://[user@]host[:port], or rediss:// for TLS";
    let url = Url::parse(text).context(FORM)?;
    ensure!(
        matches!(url.scheme(), "redis" | "rediss")
            && url.query().is_none()
            && url.fragment().is_none(),
        FORM
    );
    if !matches!(url.path(), "" | "/" | "/0") {
        bail!("only database 0 can be used, because Envoy's Redis proxy cannot select another");
    }
    let decode =
        |text: &str| percent_decode_str(text).decode_utf8().map(String::from).context(FORM);
    Ok(RedisTarget {
        nodes: vec![Endpoint::of(&url, Some(6379)).context(FORM)?],
        tls: url.scheme() == "rediss",
        user: Some(decode(url.username())?).filter(|user| !user.is_empty()),
        password: url.password().map(decode).transpose()?.map(Password::Literal),
    })
}

impl Endpoint {
    fn of(url: &Url, default_port: Option<u16>) -> Option<Self> {
        let host = url.host_str()?.trim_matches(['[', ']']).to_ascii_lowercase();
        let port = url.port().or(default_port).filter(|port| *port != 0)?;
        Some(Self { host, port }).filter(|endpoint| !endpoint.host.is_empty())
    }

    pub fn parse(text: &str) -> Result<Self> {
        let url = Url::parse(&format!("tcp://{text}")).ok().filter(|url| url.path().is_empty());
        url.and_then(|url| Self::of(&url, None)).context("must be HOST:PORT")
    }

    pub fn is_address(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok()
    }
}

impl Password {
    pub fn reveal(&self) -> Result<String> {
        match self {
            Self::Literal(password) => Ok(password.clone()),
            Self::Variable(name) => std::env::var(name)
                .ok()
                .with_context(|| format!("the environment variable {name} is not set")),
            Self::File(path) => {
                let text =
                    std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
                Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
            }
        }
    }
}
