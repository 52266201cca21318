//! Zones on the memory bus, for `benches/`. This is no part of the public interface.

use std::future::pending;
use std::sync::Arc;

use anyhow::ensure;
use bytes::Bytes;
use futures_util::stream::BoxStream;

use crate::bus::{Bus, Client, MemoryBus};
use crate::ledger::Rules;
use crate::policy::Registry;
use crate::service::Service;
use crate::settings::{Settings, Sources};
use crate::zones::{Child, Config};

/// A zone with one worker under the default policy, which runs until the process ends.
pub struct MemoryZone {
    bus: Arc<MemoryBus>,
    _worker: Service,
}

impl MemoryZone {
    /// Its hosts need report only once.
    pub async fn start(name: &str, children: &[Self]) -> anyhow::Result<Self> {
        let bus = Arc::new(MemoryBus::new(name));
        let named = children.iter().map(|child| Child::named(child.bus.topic())).collect();
        let config = Config { name: name.into(), children: named, ..Config::default() };
        for child in children {
            bus.attach(&config.address(name), &child.bus.topic().into(), &child.bus);
        }
        let rules = Rules { service_down_time: 3600, ..Rules::default() };
        let policy = Settings::load(&Sources::default())?.build_policy(&Registry::default())?;
        let worker = Service::spawn(
            bus.clone(),
            rules,
            policy,
            config,
            Default::default(),
            Default::default(),
            pending(),
        )?;
        ensure!(worker.monitor().ready().await, "the worker stopped before it was ready");
        Ok(Self { bus, _worker: worker })
    }

    /// Gives a host a queue, in which its casts stay, and publishes its report.
    pub async fn add_host(&self, host: &str, report: Vec<u8>) -> anyhow::Result<()> {
        drop(self.bus.host_casts(host).await?);
        Ok(self.bus.report(report.into()).await?)
    }

    pub async fn cast(&self, request: Vec<u8>) -> anyhow::Result<()> {
        Ok(self.bus.cast(request.into()).await?)
    }

    pub async fn results(&self) -> anyhow::Result<BoxStream<'static, Bytes>> {
        Ok(self.bus.results_inbox().await?)
    }
}
