//! Chooses the way by which a running guest's memory and disks reach their destination.

use tokio::net::lookup_host;
use url::Url;

use super::Settings;
use super::destination::Destination;
use super::domain::Domain;
use super::tunnel::Tunnel;
use super::virsh::Virsh;
use crate::node::drivers::Error;

const DEFAULT_DATA_URI: &str = "tcp://%s";

#[derive(Default)]
pub enum Transport {
    /// A stopped guest needs only the connection between the daemons.
    #[default]
    None,
    Ssh(Tunnel),
    /// One QEMU connects to a port of the other.
    Direct {
        uri: String,
        listen_address: String,
        uses_tls: bool,
    },
}

impl Transport {
    pub async fn open(
        settings: &Settings,
        here: &Virsh,
        there: &Destination,
        domain: &Domain,
    ) -> Result<Self, Error> {
        let uses_tls = settings.live_migration_with_native_tls;
        let uri = match &*settings.migration_data_uri {
            "" if uses_tls => DEFAULT_DATA_URI,
            "" => return Ok(Self::Ssh(Tunnel::open(settings, here, there, domain).await?)),
            uri => uri,
        };
        let uri = uri.replace("%s", &there.host);
        let listen_address = match &*settings.migration_listen_address {
            "" => address_in(&uri).await?,
            address => address.replace("%s", &there.host),
        };
        if !uses_tls {
            tracing::warn!("`migration_data_uri` is set without native TLS, so a guest travels unencrypted");
        }
        Ok(Self::Direct { uri, listen_address, uses_tls })
    }

    /// The options of `virsh migrate`.
    pub fn options(&self, copy_disks: bool) -> Vec<String> {
        match self {
            Self::None => Vec::new(),
            Self::Ssh(tunnel) => {
                let mut options = vec![format!("--migrateuri=unix://{}", tunnel.memory_socket)];
                options.extend(copy_disks.then(|| format!("--disks-uri=unix://{}", tunnel.disks_socket)));
                options
            }
            Self::Direct { uri, listen_address, uses_tls } => {
                let mut options =
                    vec![format!("--migrateuri={uri}"), format!("--listen-address={listen_address}")];
                options.extend(uses_tls.then(|| "--tls".to_owned()));
                options
            }
        }
    }

    /// Stays open until the migration has ended.
    pub async fn carry(self, migration: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
        let Self::Ssh(mut tunnel) = self else { return migration.await };
        tokio::select! {
            outcome = migration => outcome,
            error = tunnel.broken() => Err(error),
        }
    }
}

/// The name is resolved here, since many a host resolves its own to a loopback address.
async fn address_in(uri: &str) -> Result<String, Error> {
    let url = Url::parse(uri).map_err(|error| failed!("`migration_data_uri` gives {uri:?}: {error}"))?;
    let host = url.host_str().ok_or(failed!("`migration_data_uri` gives {uri:?}, which names no host"))?;
    let mut found =
        lookup_host(format!("{host}:0")).await.map_err(|error| failed!("cannot resolve {host}: {error}"))?;
    found.next().map(|address| address.ip().to_string()).ok_or(failed!("{host} has no address"))
}
