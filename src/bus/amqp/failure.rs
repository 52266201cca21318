//! Sorts lapin's errors into those that pass and those that need a cure, and names the cure.

use std::io;

use lapin::{
    ErrorKind,
    protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError},
    uri::{AMQPUri, SASLMechanism},
};

use crate::bus::Error;

const ACCESS_REFUSED: AMQPErrorKind = AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED);
const RESOURCE_LOCKED: AMQPErrorKind = AMQPErrorKind::Soft(AMQPSoftError::RESOURCELOCKED);
const NOT_ALLOWED: AMQPErrorKind = AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED);
pub const INTERNAL_ERROR: AMQPErrorKind = AMQPErrorKind::Hard(AMQPHardError::INTERNALERROR);
pub const NOT_FOUND: AMQPErrorKind = AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND);
pub const PRECONDITION_FAILED: AMQPErrorKind = AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED);

/// The broker's code and words, if it was the broker that said no.
fn refusal(error: &lapin::Error) -> Option<(&AMQPErrorKind, &str)> {
    match error.kind() {
        ErrorKind::ProtocolError(refusal) => Some((refusal.kind(), refusal.get_message().as_str())),
        _ => None,
    }
}

/// Whether the broker refused with this code.
pub fn is(error: &lapin::Error, code: &AMQPErrorKind) -> bool {
    refusal(error).is_some_and(|(kind, _)| kind == code)
}

/// What the broker said, if it refused.
pub fn words(error: &lapin::Error) -> Option<&str> {
    refusal(error).map(|(_, words)| words)
}

fn cause(error: &lapin::Error) -> String {
    match (error.kind(), refusal(error)) {
        (_, Some((_, words))) => words.replace(char::is_control, " "),
        (ErrorKind::IOError(error), _) => error.to_string(),
        (ErrorKind::ParsingError(_), _) => "the peer sent what is not AMQP 0-9-1".to_owned(),
        _ => error.to_string(),
    }
}

/// Explains a failure to connect and log in.
pub fn of_connecting(error: &lapin::Error, member: &AMQPUri) -> Error {
    let address = format!("{}:{}", member.authority.host, member.authority.port);
    let user = member.authority.userinfo.username.escape_debug();
    let vhost = member.vhost.escape_debug();
    Error::Misconfigured(match (error.kind(), refusal(error)) {
        (_, Some((&ACCESS_REFUSED, _))) if member.query.auth_mechanism == Some(SASLMechanism::External) => {
            format!(
                "the broker at {address} refused the login by certificate; \
             add the user that ssl_cert_file names, or check the broker's ssl_cert_login_from"
            )
        }
        (_, Some((&ACCESS_REFUSED, _))) => format!(
            "the broker at {address} refused the login of user `{user}`; \
             check the user name and password in transport_url or --url"
        ),
        (_, Some((&NOT_ALLOWED, words))) if words.ends_with("not found") => format!(
            "the broker at {address} has no virtual host `{vhost}`; \
             correct the end of transport_url or --url, or run `rabbitmqctl add_vhost {vhost}`"
        ),
        // The same code answers a limit on connections, which passes.
        (_, Some((&NOT_ALLOWED, words))) if !words.contains("limit") => format!(
            "user `{user}` has no permission on virtual host `{vhost}` at {address}; \
             grant some with `rabbitmqctl set_permissions -p {vhost} {user} ...`"
        ),
        (ErrorKind::IOError(cause), _) if cause.kind() == io::ErrorKind::InvalidData => {
            format!("TLS with the broker at {address} failed ({cause}); {}", tls_cure(&cause.to_string()))
        }
        _ => return Error::Unavailable(format!("cannot reach the broker at {address}: {}", cause(error))),
    })
}

/// Goes by rustls's words, since lapin does not export its types.
fn tls_cure(words: &str) -> &'static str {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    if says(&["UnknownIssuer", "BadSignature"]) {
        "set ssl_ca_file to the authority that signed the broker's certificate"
    } else if says(&["not valid for name", "NotValidForName"]) {
        "put a name from the subjectAltName of the broker's certificate in transport_url or --url"
    } else if says(&["CertificateRequired", "UnknownCA", "BadCertificate", "CertificateExpired"]) {
        "set ssl_cert_file and ssl_key_file to a valid certificate from an authority that the broker trusts"
    } else {
        "check the host name, the port, ssl_ca_file, ssl_cert_file and ssl_key_file"
    }
}

/// Explains a failure on an open connection. `action` completes "cannot ...".
pub fn of(action: &str, error: &lapin::Error) -> Error {
    let message = format!("cannot {action}: {}", cause(error));
    match refusal(error).and_then(|(code, words)| cure(code, words)) {
        Some(cure) => Error::Misconfigured(format!("{message}; {cure}")),
        None => Error::Unavailable(message),
    }
}

/// Codes alone do not tell: a stream also answers 406 for some seconds after a restart.
fn cure(code: &AMQPErrorKind, words: &str) -> Option<&'static str> {
    Some(match *code {
        ACCESS_REFUSED if words.contains("exclusive use") => "stop the program that consumes it exclusively",
        ACCESS_REFUSED => {
            "grant the user permission on it with `rabbitmqctl set_permissions`: \
             configure to declare, write to publish or bind a queue, read to consume or bind to an exchange"
        }
        RESOURCE_LOCKED => "stop the program that holds it exclusively, or choose another scheduler_topic",
        PRECONDITION_FAILED if words.contains("x-stream-offset") => {
            "a queue that is not a stream has its name: delete that queue, or choose another scheduler_topic"
        }
        PRECONDITION_FAILED if words.contains("inequivalent") || words.contains("invalid") => {
            "the flags clash: change amqp_durable_queues, amqp_auto_delete or rabbit_quorum_queue \
             in [oslo_messaging_rabbit], or delete the object"
        }
        _ if words.contains("transient_nonexcl_queues") => {
            "set amqp_durable_queues = true in [oslo_messaging_rabbit]"
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use lapin::protocol::AMQPError;

    use super::*;

    fn refused(code: u16, words: &str) -> lapin::Error {
        ErrorKind::ProtocolError(AMQPError::from_id(code, words.into()).unwrap()).into()
    }

    #[track_caller]
    fn assert_cure(error: Error, expected: Option<&str>) {
        match (&error, expected) {
            (Error::Misconfigured(message), Some(cure)) if message.contains(cure) => {}
            (Error::Unavailable(_), None) => {}
            _ => panic!("expected the cure {expected:?}, got {error:?}"),
        }
    }

    #[test]
    fn a_refused_login_names_its_cure_and_never_the_password() {
        let member: AMQPUri = "amqp://nova:hunter2@mq/cell".parse().unwrap();
        let cases = [
            (403, "ACCESS_REFUSED - Login was refused", Some("user name and password")),
            (530, "NOT_ALLOWED - vhost cell not found", Some("add_vhost cell")),
            (530, "NOT_ALLOWED - access to vhost 'cell' refused", Some("set_permissions -p cell nova")),
            (530, "NOT_ALLOWED - connection limit (5) is reached", None),
            (541, "INTERNAL_ERROR - vhost 'cell' is down", None),
        ];
        for (code, words, cure) in cases {
            let error = of_connecting(&refused(code, words), &member);
            assert!(!error.to_string().contains("hunter2"));
            assert_cure(error, cure);
        }
    }

    #[test]
    fn only_refusals_that_will_not_pass_get_a_cure() {
        let cases = [
            (403, "access to queue 'scheduler' refused", Some("set_permissions")),
            (405, "cannot obtain exclusive access to locked queue", Some("exclusively")),
            (406, "invalid arg 'x-stream-offset' for queue", Some("not a stream")),
            (406, "inequivalent arg 'durable' for queue", Some("amqp_durable_queues")),
            (541, "Feature `transient_nonexcl_queues` is deprecated", Some("amqp_durable_queues = true")),
            (406, "stream queue does not have a running replica on the local node", None),
            (404, "home node of durable queue is down or inaccessible", None),
            (320, "broker forced connection closure", None),
        ];
        for (code, words, cure) in cases {
            assert_cure(of("declare", &refused(code, words)), cure);
        }
    }
}
