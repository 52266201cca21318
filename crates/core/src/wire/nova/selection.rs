//! The result of `select_destinations`.

use serde_json::{Value, json};

use super::object::wrap;
use crate::model::Mirrored;
use crate::nova::{Allocation, Call};

/// The microversion of Placement that allocations are written for.
pub const ALLOCATION_VERSION: &str = "1.36";

/// A server's host, or one of its alternates.
pub struct Selection<'a> {
    pub host: &'a str,
    pub node: &'a str,
    pub mirrored: &'a Mirrored,
    pub availability_zone: &'a str,
    /// A rebuild has none.
    pub allocation: Option<&'a Allocation>,
    /// The node's CPU and RAM ratios, if it is to hold the guest's cells to them.
    pub numa_ratios: Option<[f64; 2]>,
}

/// `servers` has the host of each, and then its alternates.
pub fn selections(servers: &[Vec<Selection>], call: &Call) -> Value {
    if !call.returns_objects {
        return servers.iter().filter_map(|hosts| hosts.first()).map(|host| host.as_dict(call)).collect();
    }
    servers.iter().map(|hosts| Value::from_iter(hosts.iter().map(|host| host.as_object(call)))).collect()
}

impl Selection<'_> {
    fn numa_limits(&self, call: &Call) -> Option<Value> {
        let [cpu_ratio, ram_ratio] = self.numa_ratios?;
        let mut limits = json!({"cpu_allocation_ratio": cpu_ratio, "ram_allocation_ratio": ram_ratio});
        if let Some(metadata) = &call.network_metadata {
            limits["network_metadata"] = metadata.clone();
        }
        Some(wrap("NUMATopologyLimits", "1.1", limits))
    }

    fn as_object(&self, call: &Call) -> Value {
        let limits = json!({"numa_topology": self.numa_limits(call), "vcpu": null, "disk_gb": null, "memory_mb": null});
        let fields = json!({
            "compute_node_uuid": self.mirrored.uuid,
            "service_host": self.host,
            "nodename": self.node,
            "cell_uuid": self.mirrored.cell,
            "limits": wrap("SchedulerLimits", "1.0", limits),
            "allocation_request": json!(self.allocation).to_string(),
            "allocation_request_version": self.allocation.map(|_| ALLOCATION_VERSION),
            "availability_zone": self.availability_zone,
        });
        wrap("Selection", "1.1", fields)
    }

    /// The form for a caller of version 4.4 or earlier.
    fn as_dict(&self, call: &Call) -> Value {
        let limits = self.numa_limits(call).map_or(json!({}), |limits| json!({"numa_topology": limits}));
        json!({"host": self.host, "nodename": self.node, "limits": limits})
    }
}
