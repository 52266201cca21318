//! The private broker that `tests/run` started.

use std::env;
use std::process::Command;

use lapin::uri::AMQPUri;

use super::Process;

/// A variable that `tests/run` sets.
pub fn from_runner(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|_| {
        panic!("{variable} is not set: this test needs a real RabbitMQ, so run it through `tests/run`")
    })
}

pub fn url() -> String {
    from_runner("TEST_BROKER_URL")
}

/// The broker's `host:port`.
pub fn address() -> String {
    let authority = url().parse::<AMQPUri>().expect("TEST_BROKER_URL is an AMQP URL").authority;
    format!("{}:{}", authority.host, authority.port)
}

/// Runs `rabbitmqctl`, which takes a second or two, and returns what it printed.
pub fn ctl(arguments: &[&str]) -> String {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker"));
    Process::spawn(command.args(["ctl", &from_runner("TEST_BROKER_DIR")]).args(arguments)).succeeds()
}
