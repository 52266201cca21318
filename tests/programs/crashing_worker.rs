//! zonecast with a filter that aborts the process on any request that has the hint `crash`.

use std::process::ExitCode;

use zonecast::{Filter, Host, Instance, Refusal, Registry};

struct Crash;

impl Filter for Crash {
    fn check(&self, _: &Host, instance: &Instance) -> Result<(), Refusal> {
        if instance.request().hint("crash").is_empty() { Ok(()) } else { std::process::abort() }
    }
}

fn main() -> ExitCode {
    zonecast::run(Registry::default().filter("CrashFilter", Crash))
}
