//! Drops hosts that have stopped reporting. Not even `force_hosts` sends work to one.

use crate::model::{Refusal, RefusalCause};
use crate::policy::{ClassKey, Filter, Host, Instance, Scope};

pub struct Silent;

impl Filter for Silent {
    fn check(&self, host: &Host, _: &Instance) -> Result<(), Refusal> {
        if host.view.host.silent {
            let cause = format!("silent for over {} s", host.view.rules.service_down_time);
            return Err(Refusal::because(cause).counted_as(RefusalCause::NoLiveHost));
        }
        Ok(())
    }

    fn scope(&self, _: &Instance, _: &mut ClassKey) -> Scope {
        Scope::Host
    }
}
