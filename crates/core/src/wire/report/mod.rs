//! Reading `update_service_capabilities`, and the heartbeat that stands for it.

mod gauges;
mod instances;
mod node;
mod platform;
mod topology;

use std::fmt;

use serde::Deserialize;
use serde_json::value::RawValue;

pub(super) use self::instances::Guest;
pub(super) use self::instances::read as read_instances;
use self::node::Sender;
use self::platform::Platforms;
pub(super) use self::topology::NumaTopology;
use super::envelope::{self, Version};
use super::field_error::{FieldError, excerpt};
use super::json::{self, Members, Object, OneOrMany};
use super::limits::{MAX_HOST_BYTES, MAX_LISTED, MAX_NODES, MAX_REPORT_BYTES};
use super::request::topic;
use super::scalar::{Label, Word, check_name, first_repeat};
use crate::ledger::Ledger;
use crate::model::{COMPUTE, Heartbeat, Name, NodeReport, Report, UnitOverride};

/// Reads reports. What it returns depends only on its arguments; what it keeps only saves work.
#[derive(Debug, Default)]
pub struct ReportReader {
    platforms: Platforms,
}

/// A message on the fanout that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct BadReport {
    /// Its sender, if that much could be read.
    pub host: Option<Name>,
    error: FieldError,
}

impl fmt::Display for BadReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(host) = &self.host {
            write!(f, "host {host}: ")?;
        }
        self.error.fmt(f)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body<'a> {
    #[serde(borrow)]
    method: Word<'a>,
    version: Option<&'a RawValue>,
    args: Object<Args<'a>>,
    #[serde(rename = "oslo.version")]
    envelope_version: Option<&'a RawValue>,
    #[serde(rename = "oslo.message")]
    envelope_message: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Args<'a> {
    #[serde(borrow)]
    service_name: Word<'a>,
    host: Label,
    capabilities: OneOrMany<Members<'a>>,
    /// These three are a heartbeat's.
    sequence: Option<&'a RawValue>,
    since: Option<&'a RawValue>,
    metrics: Option<&'a RawValue>,
}

/// A message on the fanout.
#[derive(Debug, PartialEq)]
pub enum Heard {
    Report(Report),
    Heartbeat(Heartbeat),
}

impl Heard {
    fn host(&self) -> &Name {
        match self {
            Self::Report(report) => &report.host,
            Self::Heartbeat(heartbeat) => &heartbeat.host,
        }
    }
}

pub const HEARTBEAT_METHOD: &str = "service_unchanged";

impl ReportReader {
    /// Folds a message from the fanout into a ledger, or leaves it as it was.
    pub fn fold(&mut self, body: &[u8], ledger: &mut Ledger) -> Result<(), BadReport> {
        self.fold_from(None, body, ledger).map(drop)
    }

    /// Folds a message from a sender that may speak for only one host. Returns the host, if it should be asked for a
    /// whole report.
    pub fn fold_from(
        &mut self,
        only_host: Option<&str>,
        body: &[u8],
        ledger: &mut Ledger,
    ) -> Result<Option<Name>, BadReport> {
        let heard = self.read_from(only_host, body, &ledger.rules().report_units, Some(ledger))?;
        let host = Some(heard.host().clone());
        match heard {
            Heard::Heartbeat(heartbeat) => Ok(if ledger.apply_heartbeat(heartbeat) { host } else { None }),
            Heard::Report(report) => match ledger.apply_report(report) {
                Ok(()) => Ok(None),
                Err(full) => Err(BadReport { host, error: FieldError::new(full.to_string()) }),
            },
        }
    }

    /// A list that `ledger` knows already is left out.
    pub(crate) fn read_from(
        &mut self,
        only_host: Option<&str>,
        body: &[u8],
        units: &[UnitOverride],
        ledger: Option<&Ledger>,
    ) -> Result<Heard, BadReport> {
        let heard = self.read(body, units, ledger)?;
        if let Some(own) = only_host.filter(|own| **own != **heard.host()) {
            let problem = format!("must be `{}`, whose account sent the report", excerpt(own));
            return Err(BadReport {
                host: Some(heard.host().clone()),
                error: FieldError::at("args.host", problem),
            });
        }
        Ok(heard)
    }

    /// Of the `units` that apply to a host, the first wins.
    pub(super) fn read(
        &mut self,
        body: &[u8],
        units: &[UnitOverride],
        ledger: Option<&Ledger>,
    ) -> Result<Heard, BadReport> {
        let mut open = || {
            let outer: Body<'_> = json::parse_object(json::admit(body, MAX_REPORT_BYTES)?)?;
            match envelope::open(outer.envelope_version, outer.envelope_message)? {
                None => self.interpret(outer, units, ledger),
                Some(inner) => self.interpret(json::parse_object(&inner)?, units, ledger),
            }
        };
        open().map_err(|error| BadReport { host: sender_of(body), error })
    }

    fn interpret(
        &mut self,
        body: Body<'_>,
        units: &[UnitOverride],
        ledger: Option<&Ledger>,
    ) -> Result<Heard, FieldError> {
        match body.method.get() {
            Some("update_service_capabilities") => {}
            Some(HEARTBEAT_METHOD) => return heartbeat(body.args.or_empty()).map(Heard::Heartbeat),
            Some(other) => {
                return Err(FieldError::at("method", format!("`{}` is not a report", excerpt(other))));
            }
            None => return Err(FieldError::missing("method")),
        }
        let accepts_node = Version::accept(body.version)? >= Version(2, 4);
        let args = body.args.or_empty();
        let topic = topic(args.service_name.get()).map_err(|error| error.under("args.service_name"))?;
        let host = args.host.0.ok_or_else(|| FieldError::missing("args.host"))?;
        check_name(&host, MAX_HOST_BYTES).map_err(|problem| FieldError::at("args.host", problem))?;

        let mut entries = args.capabilities.0;
        if entries.len() > MAX_NODES {
            return Err(FieldError::at("args.capabilities", format!("has more than {MAX_NODES} nodes")));
        }
        if entries.is_empty() {
            entries.push(Members::default());
        }
        let in_entry = |index: usize, error: FieldError| match entries.len() {
            1 => error.under("args.capabilities"),
            _ => error.under(&format!("args.capabilities[{index}]")),
        };
        // Folding one node may change what is known of the next, so only a sole node's list is skipped.
        let ledger = ledger.filter(|_| entries.len() == 1);
        let sender = Sender { topic: &topic, host: &host, accepts_node, units, ledger };
        let mut nodes = Vec::with_capacity(entries.len());
        for (index, entry) in entries.iter().enumerate() {
            nodes.push(
                node::read(entry, &sender, &mut self.platforms).map_err(|error| in_entry(index, error))?,
            );
        }
        let listed: usize = nodes.iter().flat_map(|node| &node.instances).map(|listed| listed.len()).sum();
        if listed > MAX_LISTED {
            return Err(FieldError::at(
                "args.capabilities",
                format!("lists more than {MAX_LISTED} instances"),
            ));
        }
        if let Some(index) = first_repeat(nodes.iter().map(|node| &node.node)) {
            return Err(in_entry(
                index,
                FieldError::at("hypervisor_hostname", "must differ from node to node"),
            ));
        }
        Ok(Heard::Report(Report { topic, host, nodes }))
    }
}

impl ReportReader {
    /// Reads the figures of one node that come without a report around them.
    pub(super) fn read_node(&mut self, host: &str, json: &str) -> Result<NodeReport, FieldError> {
        let sender = Sender { topic: COMPUTE, host, accepts_node: true, units: &[], ledger: None };
        node::read(&json::parse(json)?, &sender, &mut self.platforms)
    }
}

fn heartbeat(args: Args<'_>) -> Result<Heartbeat, FieldError> {
    let number = |value: Option<&RawValue>, field: &str| {
        let text = value.map_or("null", RawValue::get);
        let node::Sequence(number) = json::parse(text).map_err(|error| error.under(field))?;
        number.ok_or_else(|| FieldError::missing(field))
    };
    let host = args.host.0.ok_or_else(|| FieldError::missing("args.host"))?;
    check_name(&host, MAX_HOST_BYTES).map_err(|problem| FieldError::at("args.host", problem))?;
    let metrics = args.metrics.map(|it| node::metrics(it.get()).map_err(|error| error.under("args.metrics")));
    Ok(Heartbeat {
        host,
        sequence: number(args.sequence, "args.sequence")?,
        since: number(args.since, "args.since")?,
        metrics: metrics.transpose()?,
    })
}

/// The host that a report names, even a bad one.
#[cold]
pub fn sender_of(body: &[u8]) -> Option<Name> {
    #[derive(Deserialize)]
    struct Body {
        args: Args,
    }
    #[derive(Deserialize)]
    struct Args {
        host: Label,
    }
    let text = json::trim(str::from_utf8(body).ok()?);
    serde_json::from_str::<Body>(envelope::peek(text).as_deref().unwrap_or(text)).ok()?.args.host.0
}
