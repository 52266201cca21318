//! Forwards two Unix sockets over SSH, so that a migration is encrypted and opens no port.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use percent_encoding::percent_decode_str;
use roxmltree::Document;
use tokio::time::{sleep, timeout};
use url::Url;

use super::destination::Destination;
use super::domain::Domain;
use super::virsh::Virsh;
use super::{Settings, capabilities};
use crate::node::drivers::Error;
use crate::node::drivers::program::{Exit, Program};

const MAX_SOCKET_PATH_BYTES: usize = 107;
const POLL: Duration = Duration::from_millis(20);

const SSH_OPTIONS: [&str; 6] = [
    "-oBatchMode=yes",
    "-oExitOnForwardFailure=yes",
    "-oServerAliveInterval=15",
    // A shared connection would keep the sockets open after this process has ended.
    "-oControlPath=none",
    "-oStreamLocalBindMask=0177",
    "-T",
];

/// Each socket has the same path on both hosts: `ssh` listens on it here, and QEMU there.
pub struct Tunnel {
    pub memory_socket: String,
    pub disks_socket: String,
    ssh: BoxFuture<'static, Result<Exit, Error>>,
}

impl Tunnel {
    pub async fn open(
        settings: &Settings,
        here: &Virsh,
        there: &Destination,
        domain: &Domain,
    ) -> Result<Self, Error> {
        let folder = format!("{}/zonecast", settings.migration_socket_dir.trim_end_matches('/'));
        let login = Login::of(there)?;
        let make_here = Program::new("`install`", "install").args(folder_options(here, &folder).await?);
        make_here.run(&[], here.limit).await?.output()?;
        let make_there = login.ssh(&[]).args(["install"]).args(folder_options(&there.virsh, &folder).await?);
        make_there.run(&[], here.limit).await?.output()?;

        let sockets = ['m', 'd'].map(|kind| socket_path(&folder, kind, domain));
        let forwards = sockets.each_ref().map(|path| format!("-L{path}:{path}"));
        let ssh = login.ssh(&["-N", &forwards[0], &forwards[1]]).run(&[], Duration::MAX).boxed();
        let [memory_socket, disks_socket] = sockets;
        let mut tunnel = Self { memory_socket, disks_socket, ssh };
        // An agent that died has left its sockets. `ssh` starts only when it is first polled.
        tunnel.remove_sockets();
        let opened = timeout(here.limit, tunnel.listening()).await;
        opened.map_err(|_| failed!("`ssh` opened no tunnel to {} within {:?}", there.host, here.limit))??;
        Ok(tunnel)
    }

    /// Drives `ssh`, and returns only if it ends.
    pub async fn broken(&mut self) -> Error {
        (&mut self.ssh).await.map_or_else(|error| error, |exit| exit.failure())
    }

    async fn listening(&mut self) -> Result<(), Error> {
        // `ssh` opens the sockets in order, after it has logged in.
        while !std::fs::exists(&self.disks_socket).unwrap_or(false) {
            if let Ok(error) = timeout(POLL, self.broken()).await {
                return Err(error);
            }
        }
        // A socket shows just before it listens.
        sleep(POLL).await;
        Ok(())
    }

    fn remove_sockets(&self) {
        for path in [&self.memory_socket, &self.disks_socket] {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.remove_sockets();
    }
}

/// Whether a text means nothing but itself to a shell, in a URI and in an option of `ssh`.
pub fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/.-_".contains(&byte))
}

/// libvirt's AppArmor profile lets a guest's QEMU make `/run/libvirt/**/*.tunnelmigrate.dest.NAME`.
fn socket_path(folder: &str, kind: char, domain: &Domain) -> String {
    let path = format!("{folder}/{kind}.tunnelmigrate.dest.{}", domain.name);
    if is_plain(&domain.name) && path.len() <= MAX_SOCKET_PATH_BYTES {
        return path;
    }
    format!("{folder}/{kind}.{}", domain.uuid)
}

/// The options with which `install` makes a folder that only this daemon's QEMU can enter.
async fn folder_options(virsh: &Virsh, folder: &str) -> Result<Vec<String>, Error> {
    let capabilities = virsh.run(&["capabilities"]).await?;
    let capabilities = capabilities::parse(&capabilities)?;
    let mut options = vec!["-d".to_owned(), "-m700".to_owned()];
    options.extend(qemu_user(&capabilities).map(|uid| format!("-o{uid}")));
    options.push(folder.to_owned());
    Ok(options)
}

/// Reads a label such as `+64055:+64055`. A session daemon has none, since QEMU runs as its own user.
pub fn qemu_user(capabilities: &Document) -> Option<u32> {
    let labels = capabilities.descendants().filter(|node| node.has_tag_name("baselabel"));
    labels.filter_map(|label| label.text()?.strip_prefix('+')?.split_once(':')?.0.parse().ok()).next()
}

/// How `ssh` reaches the destination, which is as libvirt does if its URI is one for SSH.
struct Login {
    program: String,
    options: Vec<String>,
    host: String,
}

impl Login {
    fn of(there: &Destination) -> Result<Self, Error> {
        let url = Url::parse(&there.virsh.uri).map_err(|error| failed!("`live_migration_uri`: {error}"))?;
        let host = url.host_str().unwrap_or(&there.host).trim_matches(['[', ']']).to_owned();
        let mut login = Self { program: "ssh".to_owned(), options: Vec::new(), host };
        if !url.scheme().contains("ssh") {
            return Ok(login);
        }
        login.options.extend(url.port().map(|port| format!("-p{port}")));
        if !url.username().is_empty() {
            login.options.push(format!("-l{}", percent_decode_str(url.username()).decode_utf8_lossy()));
        }
        for (key, value) in url.query_pairs() {
            match &*key {
                "command" => login.program = value.into_owned(),
                "keyfile" => login.options.push(format!("-i{value}")),
                "known_hosts" => login.options.push(format!("-oUserKnownHostsFile={value}")),
                "no_verify" if value != "0" => login.options.push("-oStrictHostKeyChecking=no".to_owned()),
                _ => {}
            }
        }
        Ok(login)
    }

    fn ssh(&self, options: &[&str]) -> Program {
        let ssh = Program::new("`ssh`", &self.program).args(SSH_OPTIONS).args(&self.options);
        ssh.args(options).args(["--", &self.host])
    }
}
