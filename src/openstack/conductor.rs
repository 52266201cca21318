//! Reads Nova's databases through a conductor, which is how a compute service does it too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Failure;
use crate::bus::{RpcClient, RpcError};
use crate::model::Name;
use crate::nova::{Aggregate, Node, Server, Service};
use crate::wire::nova::{
    CellMapping, ComputeNode, ConductorCall, List, NodeReader, RemoteError, ServiceRow, Versioned,
};

pub const COMPUTE_BINARY: &str = "nova-compute";

/// This keeps a reply to a few megabytes, and a conductor's thread free within a moment.
const ROWS_PER_CALL: usize = 250;

/// Each of this many services costs a call. Past that, the list of all is cheaper in any but a vast cell.
const MAX_SERVICES_NAMED: usize = 16;

#[derive(Clone)]
pub struct Conductor {
    pub client: Arc<RpcClient>,
    pub timeout: Duration,
    /// The top conductor has none.
    pub cell_name: Option<Name>,
}

/// Services by host, and when they were read.
type Services = (BTreeMap<Name, ServiceRow>, Timestamp);

impl Conductor {
    fn blame(&self, call: &ConductorCall, problem: impl std::fmt::Display) -> String {
        let cell =
            self.cell_name.as_ref().map_or(String::new(), |name| format!("cell {}: ", name.escape_debug()));
        format!("{cell}{}: {problem}", call.name)
    }

    /// The inner error is an exception that the conductor raised.
    pub async fn try_call<T: DeserializeOwned>(
        &self,
        call: &ConductorCall,
    ) -> Result<Result<T, RemoteError>, Failure> {
        let reply = self.client.call(call, self.timeout).await.map_err(|error| match error {
            RpcError::Broker(_) => Failure::of(Service::Broker, self.blame(call, error)),
            RpcError::NoConductor => Failure::of(Service::Conductor, self.blame(call, error)),
            RpcError::Unanswered(_) => Failure::unanswered(Service::Conductor, self.blame(call, error)),
        })?;
        if let Some(error) = reply.failure() {
            return Ok(Err(error));
        }
        reply.result().map(Ok).map_err(|problem| Failure::of(Service::Conductor, self.blame(call, problem)))
    }

    pub async fn call<T: DeserializeOwned>(&self, call: &ConductorCall) -> Result<T, Failure> {
        self.try_call(call).await?.map_err(|error| Failure::of(Service::Conductor, self.blame(call, error)))
    }

    /// Like [`Self::call`], with `None` for an exception of this class.
    pub async fn call_unless<T: DeserializeOwned>(
        &self,
        call: &ConductorCall,
        class: &str,
    ) -> Result<Option<T>, Failure> {
        match self.try_call(call).await? {
            Ok(result) => Ok(Some(result)),
            Err(error) if error.class == class => Ok(None),
            Err(error) => Err(Failure::of(Service::Conductor, self.blame(call, error))),
        }
    }

    pub async fn query<T: DeserializeOwned>(
        &self,
        class: &str,
        method: &str,
        args: Value,
    ) -> Result<T, Failure> {
        self.call(&ConductorCall::query(class, method, args, json!({}))).await
    }

    pub async fn aggregates(&self) -> Result<Vec<Aggregate>, Failure> {
        Ok(self.query::<List<_>>("AggregateList", "get_all", json!([])).await?.0)
    }

    pub async fn is_abandoned(&self, server: &str) -> Result<bool, Failure> {
        #[derive(Deserialize)]
        struct Mapping {
            cell_mapping: Option<Versioned<CellMapping>>,
            queued_for_delete: Option<bool>,
        }
        let call =
            ConductorCall::query("InstanceMapping", "get_by_instance_uuid", json!([server]), json!({}));
        let mapping = self.call_unless::<Versioned<Mapping>>(&call, "InstanceMappingNotFound").await?;
        Ok(mapping.is_some_and(|Versioned { data }| {
            data.queued_for_delete == Some(true) || data.cell_mapping.is_some_and(|cell| cell.data.is_cell0())
        }))
    }

    /// Without the filter `deleted`, Nova returns the deleted ones too.
    pub async fn servers(&self, ids: &[Name]) -> Result<Vec<Server>, Failure> {
        let mut servers = Vec::new();
        for ids in ids.chunks(ROWS_PER_CALL) {
            let kwargs = json!({"expected_attrs": ["migration_context"]});
            let call = ConductorCall::query("InstanceList", "get_by_filters", json!([{"uuid": ids}]), kwargs);
            servers.extend(self.call::<List<Server>>(&call).await?.0);
        }
        Ok(servers)
    }

    pub async fn services(&self, binary: &str) -> Result<Vec<ServiceRow>, Failure> {
        Ok(self.query::<List<_>>("ServiceList", "get_by_binary", json!([binary, true])).await?.0)
    }

    pub async fn service(&self, host: &str, binary: &str) -> Result<Option<ServiceRow>, Failure> {
        let row: Option<Versioned<_>> =
            self.query("Service", "get_by_host_and_binary", json!([host, binary])).await?;
        Ok(row.map(|row| row.data))
    }

    /// `None` stands for all hosts.
    async fn compute_services(&self, hosts: Option<&BTreeSet<&Name>>) -> Result<Services, Failure> {
        // A slow answer must not make a live host look silent.
        let asked_at = Timestamp::now();
        let rows = match hosts.filter(|hosts| hosts.len() <= MAX_SERVICES_NAMED) {
            None => self.services(COMPUTE_BINARY).await?,
            Some(hosts) => {
                let rows = try_join_all(hosts.iter().map(|host| self.service(host, COMPUTE_BINARY))).await?;
                rows.into_iter().flatten().collect()
            }
        };
        Ok((rows.into_iter().map(|row| (row.host.clone(), row)).collect(), asked_at))
    }

    async fn instances(
        &self,
        hosts: &BTreeSet<&Name>,
    ) -> Result<BTreeMap<Name, Arc<BTreeSet<Name>>>, Failure> {
        if hosts.is_empty() {
            return Ok(BTreeMap::new());
        }
        self.query("InstanceList", "get_uuids_by_hosts", json!([hosts])).await
    }

    /// As in Nova, a node without a service is left out.
    pub async fn nodes(
        &self,
        cell: &Name,
        only: Option<Vec<Name>>,
        service_down_time: u32,
    ) -> Result<Vec<Node>, Failure> {
        let mut reader = NodeReader::new(cell.clone(), service_down_time);
        let (mut nodes, mut marker) = (Vec::new(), None);
        let mut services = None;
        loop {
            let List::<ComputeNode>(rows) = match &only {
                Some(uuids) => self.query("ComputeNodeList", "get_all_by_uuids", json!([uuids])).await?,
                None => {
                    self.query("ComputeNodeList", "get_by_pagination", json!([ROWS_PER_CALL, marker])).await?
                }
            };
            let hosts: BTreeSet<&Name> = rows.iter().filter_map(|row| row.host.as_ref()).collect();
            let known = services.take();
            let read_services = async {
                match known {
                    Some(known) => Ok(known),
                    None => self.compute_services(only.is_some().then_some(&hosts)).await,
                }
            };
            let (read, instances) = tokio::try_join!(read_services, self.instances(&hosts))?;
            let (by_host, read_at) = &*services.insert(read);
            for (row, service) in rows.iter().filter_map(|row| Some((row, by_host.get(row.host.as_ref()?)?)))
            {
                let instances = instances.get(&service.host).cloned().unwrap_or_default();
                nodes.extend(reader.read(row, service, *read_at, instances));
            }
            marker = rows.last().map(|row| row.id);
            if only.is_some() || rows.len() < ROWS_PER_CALL {
                return Ok(nodes);
            }
        }
    }

    pub async fn describe(&self) -> Result<String, Failure> {
        let (name, count) =
            (self.cell_name.as_deref().unwrap_or_default(), self.services(COMPUTE_BINARY).await?.len());
        Ok(format!("the conductor of {name} answers, and knows of {count} compute services"))
    }
}
