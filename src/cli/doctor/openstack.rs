//! Keystone, Placement and each cell, in a zone that stands in for nova-scheduler.

use std::time::Duration;

use super::finding::Findings;
use crate::cli::ClientArgs;
use crate::nova::Service;
use crate::openstack::{Cloud, Probe};
use crate::policy::Registry;
use crate::settings::nova_scheduler;

pub async fn check(args: &ClientArgs, registry: &Registry, timeout: Duration, findings: &mut Findings) {
    let cloud = nova_scheduler::load(&args.nova_sources(), &args.sources(), false, registry)
        .map_err(anyhow::Error::from)
        .and_then(|(settings, mut cloud)| {
            (cloud.rpc_timeout, cloud.placement.timeout) = (timeout, timeout);
            Cloud::new(cloud, &settings.bus.transport_url, &settings.rabbit)
        });
    let cloud = match cloud {
        Ok(cloud) => cloud,
        Err(error) => {
            let text = format!("Keystone, Placement and the cells were not checked: {error:#}");
            return findings.about("nova").warning(text, "give the scheduler's nova.conf with --config-file");
        }
    };
    for Probe { subject, outcome } in cloud.probe().await {
        match outcome {
            Ok(text) => findings.about(subject).ok(text),
            Err(failure) => {
                let service = if subject == "neutron" { Service::Neutron } else { failure.outage.service };
                findings.about(subject).problem(failure.to_string(), cure(service))
            }
        }
    }
}

fn cure(service: Service) -> &'static str {
    match service {
        Service::Keystone | Service::Placement => "check that it runs, and the options of [placement]",
        Service::Neutron => "check the options of [neutron], or boots that name a port will fail",
        Service::Conductor => "start nova-conductor there, or see its log",
        Service::Broker => {
            "give this machine a route to the broker that `nova-manage cell_v2 list_cells` shows"
        }
    }
}
