//! Opens connections to the members of a cluster, in turn.

use std::{
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use lapin::{
    Connection, ConnectionProperties,
    tcp::{OwnedIdentity, OwnedTLSConfig},
    uri::{AMQPAuthority, AMQPQueryString, AMQPScheme, AMQPUri, AMQPUserInfo, SASLMechanism},
};

use super::{failure, greeting, socket};
use crate::bus::{Error, RabbitSettings, TransportUrl};

/// A member that has not let us in by then gives way to the next attempt.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1900);

pub struct Connector {
    members: Vec<AMQPUri>,
    tls: OwnedTLSConfig,
    /// Moves on even after a success, since a member that accepts us may lack a replica of the journal.
    turn: AtomicUsize,
}

impl Connector {
    pub fn new(url: &TransportUrl, rabbit: &RabbitSettings) -> Result<Self, Error> {
        let has_tls = url.wants_tls() || rabbit.ssl;
        let (scheme, tls) = if has_tls {
            (AMQPScheme::AMQPS, read_tls_files(rabbit)?)
        } else {
            (AMQPScheme::AMQP, OwnedTLSConfig::default())
        };
        let login_method = login_method(rabbit, &tls)?;
        let members = url.nodes().iter().map(|node| AMQPUri {
            scheme: scheme.clone(),
            authority: AMQPAuthority {
                userinfo: AMQPUserInfo { username: node.user.clone(), password: node.password.clone() },
                host: node.host.trim_matches(['[', ']']).to_owned(),
                port: node.port_or_usual(has_tls),
            },
            vhost: url.virtual_host().to_owned(),
            query: AMQPQueryString {
                heartbeat: Some(rabbit.heartbeat_timeout_threshold),
                auth_mechanism: Some(login_method),
                ..AMQPQueryString::default()
            },
        });
        Ok(Self { members: members.collect(), tls, turn: AtomicUsize::new(0) })
    }

    /// Opens a connection for consuming and one for publishing. A broker that is short of memory
    /// stops reading from publishers, and would not hear their acknowledgements either.
    pub async fn connect_pair(&self, role: &str) -> Result<(Connection, Connection), Error> {
        let (consuming, member) = self.connect_any(&format!("{role}, consuming")).await?;
        Ok((consuming, self.connect(member, &format!("{role}, publishing")).await?))
    }

    pub async fn broker_version(&self) -> Option<String> {
        for member in &self.members {
            if let Ok(Some(version)) =
                tokio::time::timeout(CONNECT_TIMEOUT, greeting::version(member, &self.tls)).await
            {
                return Some(version);
            }
        }
        None
    }

    async fn connect_any(&self, purpose: &str) -> Result<(Connection, &AMQPUri), Error> {
        let mut causes = Vec::new();
        for _ in &self.members {
            let member = &self.members[self.turn.fetch_add(1, Ordering::Relaxed) % self.members.len()];
            match self.connect(member, purpose).await {
                Ok(connection) => return Ok((connection, member)),
                Err(Error::Unavailable(cause)) => causes.push(cause),
                Err(misconfigured) => return Err(misconfigured),
            }
        }
        // The same outage should read the same, whichever member was tried first.
        causes.sort();
        Err(Error::Unavailable(causes.join("; ")))
    }

    async fn connect(&self, member: &AMQPUri, purpose: &str) -> Result<Connection, Error> {
        let properties = ConnectionProperties::default().with_connection_name(purpose.into());
        let attempt = socket::connect(member.clone(), self.tls.clone(), properties);
        tokio::time::timeout(CONNECT_TIMEOUT, attempt)
            .await
            .unwrap_or_else(|elapsed| Err(std::io::Error::from(elapsed).into()))
            .map_err(|error| failure::of_connecting(&error, member))
    }
}

impl Manager for Connector {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection, Error> {
        Ok(self.connect_any("zonecast client").await?.0)
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        if connection.status().connected() { Ok(()) } else { Err(RecycleError::message("it has closed")) }
    }
}

fn login_method(rabbit: &RabbitSettings, tls: &OwnedTLSConfig) -> Result<SASLMechanism, Error> {
    let cure = match rabbit.rabbit_login_method.trim().parse() {
        Ok(SASLMechanism::External) if tls.identity.is_none() => {
            "rabbit_login_method EXTERNAL needs amqps://, ssl_cert_file and ssl_key_file"
        }
        Ok(method @ (SASLMechanism::Plain | SASLMechanism::AMQPlain | SASLMechanism::External)) => {
            return Ok(method);
        }
        _ => "rabbit_login_method must be PLAIN, AMQPLAIN or EXTERNAL",
    };
    Err(Error::Misconfigured(cure.into()))
}

fn read_tls_files(rabbit: &RabbitSettings) -> Result<OwnedTLSConfig, Error> {
    let identity = match (&rabbit.ssl_cert_file, &rabbit.ssl_key_file) {
        (Some(certificate), Some(key)) => Some(OwnedIdentity::PKCS8 {
            pem: read_pem("ssl_cert_file", certificate)?.into_bytes(),
            key: read_pem("ssl_key_file", key)?.into_bytes(),
        }),
        (None, None) => None,
        _ => return Err(Error::Misconfigured("set both ssl_cert_file and ssl_key_file, or neither".into())),
    };
    let cert_chain = rabbit.ssl_ca_file.as_deref().map(|path| read_pem("ssl_ca_file", path)).transpose()?;
    Ok(OwnedTLSConfig { identity, cert_chain })
}

fn read_pem(option: &str, path: &Path) -> Result<String, Error> {
    std::fs::read_to_string(path).map_err(|error| {
        Error::Misconfigured(format!("cannot read {option} `{}` as PEM: {error}", path.display()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_follows_tls_unless_it_is_given() {
        let cases = [
            // URL, the `ssl` option, expected
            ("amqp://a", false, (AMQPScheme::AMQP, "a", 5672)),
            ("amqps://a", false, (AMQPScheme::AMQPS, "a", 5671)),
            ("rabbit://a", true, (AMQPScheme::AMQPS, "a", 5671)),
            ("rabbit://[::1]:99", true, (AMQPScheme::AMQPS, "::1", 99)),
        ];
        for (url, ssl, expected) in cases {
            let rabbit = RabbitSettings { ssl, ..RabbitSettings::default() };
            let connector = Connector::new(&url.parse().unwrap(), &rabbit).unwrap();
            let AMQPUri { scheme, authority, .. } = &connector.members[0];
            assert_eq!((scheme.clone(), authority.host.as_str(), authority.port), expected, "{url}");
        }
    }

    #[test]
    fn a_login_method_that_cannot_work_is_refused_before_connecting() {
        for (method, expected) in [("external", "needs amqps://"), ("KERBEROS", "must be PLAIN")] {
            let rabbit = RabbitSettings { rabbit_login_method: method.into(), ..Default::default() };
            let message = Connector::new(&TransportUrl::default(), &rabbit).err().unwrap().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn a_bad_tls_file_is_named_by_its_option() {
        let folder = tempfile::tempdir().unwrap();
        let missing = Some(folder.path().join("missing.pem"));
        let cases = [
            (RabbitSettings { ssl_ca_file: missing.clone(), ..Default::default() }, "read ssl_ca_file"),
            (RabbitSettings { ssl_cert_file: missing, ..Default::default() }, "and ssl_key_file"),
        ];
        for (rabbit, expected) in cases {
            let message = read_tls_files(&rabbit).err().unwrap().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
