//! `amqps://` with a private authority and client certificates, on a broker of its own.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Client, Process, assert_mentions, boot, json_properties, report, unwrapped, zonecast};

/// Makes `NAME.pem` and `NAME.key`: an authority, or a certificate for `localhost` that `issuer` signs.
fn certify(folder: &Path, name: &str, issuer: Option<&str>) {
    let mut arguments = format!(
        "req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
         -subj /CN={name} -keyout {name}.key -out {name}.pem"
    );
    arguments += &match issuer {
        None => " -addext basicConstraints=critical,CA:TRUE".to_owned(),
        Some(issuer) => format!(" -addext subjectAltName=DNS:localhost -CA {issuer}.pem -CAkey {issuer}.key"),
    };
    Process::spawn(Command::new("openssl").args(arguments.split(' ')).current_dir(folder)).succeeds();
}

/// A broker that demands a certificate from the authority `ca` on its TLS port.
struct TlsBroker {
    folder: TempDir,
    tls_port: u16,
    plain_url: String,
}

impl TlsBroker {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let certificates = [
            ("ca", None),
            ("other-ca", None),
            ("broker", Some("ca")),
            ("guest", Some("ca")),
            ("nobody", Some("ca")),
            ("stranger", Some("other-ca")),
        ];
        certificates.into_iter().for_each(|(name, issuer)| certify(folder.path(), name, issuer));
        // Below the range of outgoing connections, and apart from the ports that `tests/broker` draws.
        let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
        let tls_port = std::iter::repeat_with(|| fastrand::u16(22000..26000)).find(is_free).unwrap();
        let path = folder.path().display();
        let conf = format!(
            "listeners.ssl.1 = 127.0.0.1:{tls_port}
             ssl_options.cacertfile = {path}/ca.pem
             ssl_options.certfile = {path}/broker.pem
             ssl_options.keyfile = {path}/broker.key
             ssl_options.verify = verify_peer
             ssl_options.fail_if_no_peer_cert = true
             auth_mechanisms.1 = PLAIN
             auth_mechanisms.2 = EXTERNAL
             ssl_cert_login_from = common_name\n"
        );
        fs::write(folder.path().join("extra.conf"), conf).unwrap();
        fs::write(folder.path().join("enabled_plugins"), "[rabbitmq_auth_mechanism_ssl].").unwrap();
        let mut broker = Self { folder, tls_port, plain_url: String::new() };
        broker.plain_url = Process::spawn(&mut broker.script("start")).succeeds().trim().to_owned();
        crate::harness::wait_until("the TLS port", || {
            std::net::TcpStream::connect(("127.0.0.1", tls_port)).is_ok()
        });
        broker
    }

    fn script(&self, action: &str) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker"));
        command.arg(action).arg(self.folder.path());
        command
    }

    fn worker(&self, host: &str, authority: &str, identity: Option<&str>, login_method: &str) -> Process {
        let mut command = zonecast();
        let url = format!("amqps://{host}:{}", self.tls_port);
        command.args(["worker", "--http", "127.0.0.1:0", "--url", &url]).current_dir(self.folder.path());
        let mut set =
            |option, value: &str| _ = command.env(format!("ZONECAST_OSLO_MESSAGING_RABBIT__{option}"), value);
        set("RABBIT_LOGIN_METHOD", login_method);
        set("SSL_CA_FILE", &format!("{authority}.pem"));
        if let Some(name) = identity {
            set("SSL_CERT_FILE", &format!("{name}.pem"));
            set("SSL_KEY_FILE", &format!("{name}.key"));
        }
        Process::spawn(&mut command)
    }
}

impl Drop for TlsBroker {
    fn drop(&mut self) {
        let _ = self.script("kill").status();
    }
}

#[test]
fn a_worker_serves_over_tls_and_each_mistake_is_told_with_its_cure() {
    let broker = TlsBroker::start();
    let client = Client::connect(&broker.plain_url);
    let mut casts = client.inbox("compute.h1");

    for (host, login_method) in [("localhost", "PLAIN"), ("guest:wrong-password@localhost", "EXTERNAL")] {
        let mut worker = broker.worker(host, "ca", Some("guest"), login_method);
        worker.wait_ready();
        client.bind("compute.h1", "nova", "compute.h1");
        client.publish("scheduler_fanout", "", &report("h1", 2).bytes(), json_properties());
        client.publish("nova", "scheduler", &boot(&[login_method]).bytes(), json_properties());
        assert_eq!(unwrapped(&casts.receive().data)["args"]["instance"]["uuid"], login_method);
        worker.terminate();
    }

    // The certificate does not bear the first member's name.
    let members = format!("127.0.0.1:{},localhost", broker.tls_port);
    let mut worker = broker.worker(&members, "ca", Some("guest"), "PLAIN");
    worker.wait_ready();
    worker.logged(&["connected to another member", "subjectAltName"]);
    worker.terminate();

    let mistakes = [
        // host, authority, identity, login method, cure
        ("localhost", "other-ca", Some("guest"), "PLAIN", "set ssl_ca_file"),
        ("127.0.0.1", "ca", Some("guest"), "PLAIN", "subjectAltName"),
        ("localhost", "ca", None, "PLAIN", "set ssl_cert_file"),
        ("localhost", "ca", Some("stranger"), "PLAIN", "authority that the broker trusts"),
        ("localhost", "ca", Some("nobody"), "EXTERNAL", "add the user"),
    ];
    for (host, authority, identity, login_method, cure) in mistakes {
        assert_mentions(&broker.worker(host, authority, identity, login_method).fails(), &[cure]);
    }
}
