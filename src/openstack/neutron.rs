//! What Neutron says of a request's ports and networks. It is asked as Nova's service, never as the user.

use std::collections::BTreeSet;

use reqwest::{Method, StatusCode};
use serde::Deserialize;
use uuid::Uuid;

use super::keystone::Session;
use super::placement::Placement;
use super::{Endpoint, Failure};
use crate::model::Name;
use crate::nova::{Network, NetworkNeeds, Service};

pub struct Neutron(Session);

#[derive(Deserialize)]
struct Port {
    network_id: String,
    #[serde(default)]
    fixed_ips: Vec<FixedIp>,
    #[serde(rename = "binding:vnic_type")]
    vnic_type: Option<String>,
}

#[derive(Deserialize)]
struct FixedIp {
    subnet_id: String,
}

#[derive(Deserialize)]
struct Subnets {
    subnets: Vec<Subnet>,
}

#[derive(Deserialize)]
struct Subnet {
    id: Option<String>,
    /// Only a routed network's subnets have one.
    segment_id: Option<Uuid>,
}

impl Neutron {
    pub async fn log_in(&self) -> Result<(), Failure> {
        self.0.url().await.map(drop)
    }

    pub fn new(endpoint: &Endpoint) -> anyhow::Result<Self> {
        Session::new(Service::Neutron, endpoint).map(Self)
    }

    /// With `placement`, it also finds the aggregates of the segments.
    pub async fn needs(
        &self,
        networks: &[Network],
        placement: Option<&Placement>,
    ) -> Result<NetworkNeeds, Failure> {
        let mut needs = NetworkNeeds::default();
        for network in networks {
            let (network_id, subnet_id) = match network {
                Network::Network(id) => (id.to_string(), None),
                Network::Port(id) => {
                    // The host will fail the build of a server whose port is gone, with that cause.
                    let Some(mut port) = self.port(id).await? else { continue };
                    needs.has_remote_managed_port |= port.vnic_type.as_deref() == Some("remote-managed");
                    port.fixed_ips.truncate(1);
                    (port.network_id, port.fixed_ips.pop().map(|address| address.subnet_id))
                }
            };
            if let Some(placement) = placement {
                needs.segments.extend(self.segments(&network_id, subnet_id, placement).await?);
            }
        }
        Ok(needs)
    }

    async fn port(&self, id: &str) -> Result<Option<Port>, Failure> {
        #[derive(Deserialize)]
        struct Shown {
            port: Port,
        }
        let response = self.0.send(Method::GET, &format!("/v2.0/ports/{id}"), |request| request).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        Ok(Some(self.0.read::<Shown>(response).await?.port))
    }

    /// The aggregates of a network's segments, or of one subnet's. `None` if it is not routed.
    async fn segments(
        &self,
        network_id: &str,
        subnet_id: Option<String>,
        placement: &Placement,
    ) -> Result<Option<BTreeSet<Name>>, Failure> {
        let response =
            self.0.send(Method::GET, "/v2.0/subnets", |request| request.query(&[("network_id", network_id)]));
        let Subnets { subnets } = self.0.read(response.await?).await?;
        let own = subnets.iter().filter(|subnet| subnet_id.is_none() || subnet.id == subnet_id);
        let mut aggregates = None::<BTreeSet<Name>>;
        for segment in own.filter_map(|subnet| subnet.segment_id).collect::<BTreeSet<_>>() {
            match placement.aggregates_of(&segment.to_string()).await?.filter(|found| !found.is_empty()) {
                Some(found) => aggregates.get_or_insert_default().extend(found),
                None => return Ok(Some(BTreeSet::new())),
            }
        }
        Ok(aggregates)
    }
}
