//! Finds each cell's conductor. One sees only its own cell's database, and the top one knows where the others are.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::json;

use super::conductor::Conductor;
use super::{Failure, Settings};
use crate::bus::{self, NovaQueues, RabbitSettings, RpcClient, TransportUrl};
use crate::model::Name;
use crate::nova::{Cell, Service};
use crate::wire::nova::{CellMapping, List};

pub struct Cells {
    top: Conductor,
    url: TransportUrl,
    rabbit: RabbitSettings,
    queues: NovaQueues,
    by_uuid: Mutex<BTreeMap<Name, Known>>,
}

#[derive(Clone)]
struct Known {
    mapping: CellMapping,
    conductor: Result<Conductor, Failure>,
    shares_conductor: bool,
}

impl Cells {
    pub fn new(url: &TransportUrl, rabbit: &RabbitSettings, settings: &Settings) -> Result<Self, bus::Error> {
        let client = Arc::new(RpcClient::new(url, rabbit, &settings.queues)?);
        Ok(Self {
            top: Conductor { client, timeout: settings.rpc_timeout, cell_name: None },
            url: url.clone(),
            rabbit: rabbit.clone(),
            queues: settings.queues.clone(),
            by_uuid: Mutex::default(),
        })
    }

    pub fn top(&self) -> &Conductor {
        &self.top
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<Name, Known>> {
        self.by_uuid.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, uuid: &str) -> Result<Conductor, Failure> {
        let unknown =
            || Err(Failure::of(Service::Conductor, format!("Nova has no cell {}", uuid.escape_debug())));
        self.known().get(uuid).map_or_else(unknown, |known| known.conductor.clone())
    }

    pub fn mappings(&self) -> Vec<CellMapping> {
        self.known().values().map(|known| known.mapping.clone()).collect()
    }

    /// Reads the cells again, and keeps the connections of those whose brokers are the same.
    pub async fn read(&self) -> Result<Vec<Cell>, Failure> {
        let List(mut mappings) =
            self.top.query::<List<CellMapping>>("CellMappingList", "get_all", json!([])).await?;
        mappings.retain(|mapping| !mapping.is_cell0());
        let (mut by_uuid, is_only) = (self.known(), mappings.len() == 1);
        let know = |mapping: CellMapping| {
            let same =
                by_uuid.get(&mapping.uuid).filter(|old| old.mapping.transport_url == mapping.transport_url);
            let known = same.cloned().unwrap_or_else(|| self.reach(&mapping));
            (mapping.uuid.clone(), Known { mapping, ..known })
        };
        *by_uuid = mappings.into_iter().map(know).collect();
        let cell = |Known { mapping, shares_conductor, .. }: &Known| Cell {
            uuid: mapping.uuid.clone(),
            is_disabled: mapping.disabled,
            // Two URLs may lead to one broker, and a lone cell seldom has a broker of its own.
            shares_conductor: *shares_conductor || is_only,
        };
        let mut oldest_first: Vec<&Known> = by_uuid.values().collect();
        oldest_first.sort_by_key(|known| known.mapping.id);
        Ok(oldest_first.into_iter().map(cell).collect())
    }

    fn reach(&self, mapping: &CellMapping) -> Known {
        let name = mapping.name.as_ref().unwrap_or(&mapping.uuid);
        let (address, options) =
            mapping.transport_url.split_once('?').unwrap_or((&mapping.transport_url, ""));
        let url = address.parse::<TransportUrl>().map_err(|error| error.to_string());
        let shares_conductor = url.as_ref().is_ok_and(|url| url.is_same_place(&self.url));
        let client = url.and_then(|url| {
            if shares_conductor {
                return Ok(self.top.client.clone());
            }
            let rabbit = self.rabbit.with_query(options);
            RpcClient::new(&url, &rabbit, &self.queues).map(Arc::new).map_err(|error| error.to_string())
        });
        let conductor = client
            .map(|client| Conductor { client, timeout: self.top.timeout, cell_name: Some(name.clone()) })
            .map_err(|problem| {
                Failure::of(Service::Broker, format!("cell {}: {problem}", name.escape_debug()))
            });
        Known { mapping: mapping.clone(), conductor, shares_conductor }
    }
}
