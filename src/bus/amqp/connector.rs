//! Opens connections to the members of a cluster, in turn.

use std::{
    io,
    net::SocketAddr,
    path::Path,
    sync::Arc,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use lapin::{
    Connection, ConnectionProperties,
    tcp::{OwnedIdentity, OwnedTLSConfig},
    uri::{AMQPAuthority, AMQPQueryString, AMQPScheme, AMQPUri, AMQPUserInfo, SASLMechanism},
};

use tokio::{net::lookup_host, time::timeout};
use tracing::warn;

use super::{failure, greeting, race::first_success, socket};
use crate::bus::{Error, RabbitSettings, TransportUrl};

/// Long enough for a resolver to give up on two name servers, and ask a third.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);

/// The time that each address has for TCP, TLS and the login.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

/// Two connections to one member of a cluster.
#[derive(Clone)]
pub struct Connections {
    pub consuming: Arc<Connection>,
    pub publishing: Arc<Connection>,
}

/// A connection, and where it leads.
struct Reached<'a> {
    connection: Connection,
    member: &'a AMQPUri,
    address: SocketAddr,
}

/// Why a member did not let us in.
struct Refusal {
    error: Error,
    /// The account or the virtual host is at fault, which all members share.
    is_cluster_wide: bool,
}

impl Refusal {
    fn new(cause: &lapin::Error, member: &AMQPUri) -> Self {
        let error = failure::of_connecting(cause, member);
        let is_cluster_wide = matches!(error, Error::Misconfigured(_)) && failure::words(cause).is_some();
        Self { error, is_cluster_wide }
    }

    fn needs_cure(&self) -> bool {
        matches!(self.error, Error::Misconfigured(_))
    }
}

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
                heartbeat: Some(heartbeat_seconds(rabbit.heartbeat_timeout_threshold)),
                auth_mechanism: Some(login_method),
                ..AMQPQueryString::default()
            },
        });
        Ok(Self { members: members.collect(), tls, turn: AtomicUsize::new(0) })
    }

    /// Opens a connection for consuming and one for publishing. A broker that is short of memory
    /// stops reading from publishers, and would not hear their acknowledgements either.
    pub async fn connect_pair(&self, role: &str) -> Result<Connections, Error> {
        let Reached { connection, member, address } = self.connect_any(&format!("{role}, consuming")).await?;
        let publishing = self.connect(member, address, &format!("{role}, publishing")).await;
        let publishing = publishing.map_err(|refusal| refusal.error)?.connection;
        Ok(Connections { consuming: connection.into(), publishing: publishing.into() })
    }

    pub async fn broker_version(&self) -> Option<String> {
        let ask = async |member| {
            let addresses = addresses(member, 0).await.map_err(drop)?;
            let greetings = addresses.into_iter().map(async |address| {
                let greeting = greeting::version(member, address, &self.tls);
                timeout(CONNECT_TIMEOUT, greeting).await.ok().flatten().ok_or(())
            });
            first_success(greetings.collect()).await.0.ok_or(())
        };
        first_success(self.members.iter().map(ask).collect()).await.0
    }

    async fn connect_any(&self, purpose: &str) -> Result<Reached<'_>, Error> {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        let mut attempts = Vec::new();
        for member in rotated(&self.members, turn) {
            attempts.push(self.connect_member(member, turn / self.members.len(), purpose));
        }
        let (reached, refusals) = first_success(attempts).await;
        let reached = reached.ok_or_else(|| summarize(&refusals))?;
        warn_of(&refusals);
        Ok(reached)
    }

    async fn connect_member<'a>(
        &self,
        member: &'a AMQPUri,
        round: usize,
        purpose: &str,
    ) -> Result<Reached<'a>, Refusal> {
        let addresses =
            addresses(member, round).await.map_err(|error| Refusal::new(&error.into(), member))?;
        self.connect_first(member, addresses, purpose).await
    }

    async fn connect_first<'a>(
        &self,
        member: &'a AMQPUri,
        addresses: Vec<SocketAddr>,
        purpose: &str,
    ) -> Result<Reached<'a>, Refusal> {
        let attempts = addresses.into_iter().map(|address| self.connect(member, address, purpose)).collect();
        let (reached, refusals) = first_success(attempts).await;
        if let Some(reached) = reached {
            warn_of(&refusals);
            return Ok(reached);
        }
        // A name often has an address on which nothing listens, and the one that answered says more.
        let worst =
            refusals.into_iter().max_by_key(|it| (it.is_cluster_wide, it.needs_cure(), it.error.to_string()));
        Err(worst
            .unwrap_or_else(|| Refusal::new(&io::Error::other("its name has no address").into(), member)))
    }

    async fn connect<'a>(
        &self,
        member: &'a AMQPUri,
        address: SocketAddr,
        purpose: &str,
    ) -> Result<Reached<'a>, Refusal> {
        let properties = ConnectionProperties::default().with_connection_name(purpose.into());
        match socket::connect(member.clone(), address, self.tls.clone(), properties, CONNECT_TIMEOUT).await {
            Ok(connection) => Ok(Reached { connection, member, address }),
            Err(error) => Err(Refusal::new(&error, member)),
        }
    }
}

/// A fault that another member hides today leaves the zone without a spare.
fn warn_of(refusals: &[Refusal]) {
    for refusal in refusals.iter().filter(|refusal| refusal.needs_cure()) {
        warn!("connected to another member, since {}", refusal.error);
    }
}

impl Manager for Connector {
    type Type = Connection;
    type Error = Error;

    async fn create(&self) -> Result<Connection, Error> {
        Ok(self.connect_any("zonecast client").await?.connection)
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Error> {
        if connection.status().connected() { Ok(()) } else { Err(RecycleError::message("it has closed")) }
    }
}

/// The member's addresses, starting at another on each round.
async fn addresses(member: &AMQPUri, round: usize) -> io::Result<Vec<SocketAddr>> {
    let lookup = lookup_host((member.authority.host.as_str(), member.authority.port));
    let found: Vec<_> = timeout(LOOKUP_TIMEOUT, lookup).await??.collect();
    Ok(rotated(&found, round).copied().collect())
}

fn rotated<T>(items: &[T], turn: usize) -> impl Iterator<Item = &T> {
    let (last, first) = items.split_at(turn % items.len().max(1));
    first.iter().chain(last)
}

/// Trying again is of use while any member may yet come back and let us in.
fn summarize(refusals: &[Refusal]) -> Error {
    if let Some(refusal) = refusals.iter().find(|refusal| refusal.is_cluster_wide) {
        return refusal.error.clone();
    }
    // The same outage should read the same, whichever member was tried first.
    let mut causes: Vec<_> = refusals.iter().map(|refusal| refusal.error.to_string()).collect();
    causes.sort();
    if refusals.iter().all(Refusal::needs_cure) {
        Error::Misconfigured(causes.join("; "))
    } else {
        Error::Unavailable(causes.join("; "))
    }
}

/// What to ask of the broker, so that a silent connection ends within the threshold. lapin gives up
/// after two of these, and looks once in half of one.
fn heartbeat_seconds(threshold_seconds: u16) -> u16 {
    match threshold_seconds {
        0 => 0,
        _ => (u32::from(threshold_seconds) * 2 / 5).max(1) as u16,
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
    fn a_bad_certificate_is_fatal_only_if_every_member_has_one() {
        let member = AMQPUri::default();
        let failed = |kind| Refusal::new(&io::Error::from(kind).into(), &member);
        let (bad, down) = (io::ErrorKind::InvalidData, io::ErrorKind::ConnectionRefused);
        assert!(matches!(summarize(&[failed(bad), failed(bad)]), Error::Misconfigured(_)));
        let mixed = summarize(&[failed(bad), failed(down)]);
        assert!(matches!(&mixed, Error::Unavailable(causes) if causes.contains("ssl_ca_file")), "{mixed:?}");
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs a broker"]
    async fn an_address_that_hangs_leaves_the_others_of_its_name_their_time() {
        let url = std::env::var("TEST_BROKER_URL").unwrap().parse().unwrap();
        let connector = Connector::new(&url, &RabbitSettings::default()).unwrap();
        let member = &connector.members[0];
        let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let live = addresses(member, 0).await.unwrap();
        let all = [&[silent.local_addr().unwrap()], &live[..]].concat();

        let reached = connector.connect_first(member, all, "test").await.ok().unwrap();

        assert!(live.contains(&reached.address));
        timeout(CONNECT_TIMEOUT, silent.accept()).await.expect("the silent address was tried").unwrap();
    }

    #[test]
    fn lapin_gives_up_on_a_silent_broker_within_the_threshold() {
        assert_eq!([0, 1, 5, 60, u16::MAX].map(heartbeat_seconds), [0, 1, 2, 24, 26214]);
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
