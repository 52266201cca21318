//! The built-in weighers.

mod build_failure;
mod constant;
mod cpu;
mod cross_cell;
mod disk;
mod host_figure;
mod hypervisor_version;
mod image_properties;
mod io_ops;
mod metrics;
mod num_instances;
mod pci;
mod physical_cpu;
mod ram;
mod relative_metrics;
mod soft_group;
mod soft_hint;
mod tenant_rack;
mod used;

pub use constant::constant;
pub use num_instances::num_instances;
pub use ram::ram;
pub use used::used;

use super::aggregates::Aggregates;
use super::pipeline::Multiplier;
use super::{Scaling, Settings, Weigher, Weighing, settings};
use crate::model::GroupPolicy::{SoftAffinity, SoftAntiAffinity};
use crate::model::{SOFT_DIFFERENT_HOST, SOFT_SAME_HOST};
use build_failure::build_failure;
use hypervisor_version::hypervisor_version;
use image_properties::ImageProperties;
use relative_metrics::RelativeMetrics;
use soft_group::SoftGroup;
use soft_hint::SoftHint;
use tenant_rack::TenantRack;

/// The weighers that `weight_classes` can name.
pub fn built_in(settings: &Settings, aggregates: &Aggregates, metrics: &[(String, f64)]) -> Vec<Weighing> {
    let options = &settings.filter_scheduler;
    // An aggregate overrides a multiplier under the option's own name.
    macro_rules! option {
        ($name:ident) => {
            Multiplier::overridable(options.$name, stringify!($name), aggregates)
        };
    }
    let metrics = metrics::Metrics {
        ratios: metrics.to_vec(),
        multiplier: Multiplier::overridable(
            settings.metrics.weight_multiplier,
            "metrics_weight_multiplier",
            aggregates,
        ),
        unavailable: settings.metrics.weight_of_unavailable,
    };
    let metrics_multiplier = metrics.multiplier;
    let ratios =
        settings::ratios("filter_scheduler.image_props_weight_setting", &options.image_props_weight_setting);
    let image_multiplier = match options.image_props_weight_multiplier {
        // In Nova this turns the weigher off, whatever the aggregates say.
        0.0 => Multiplier::fixed(0.0),
        _ => option!(image_props_weight_multiplier),
    };
    // A zone of zonecast's own is one cell.
    let cross_cell_multiplier = if settings.serves_nova {
        option!(cross_cell_move_weight_multiplier)
    } else {
        Multiplier::fixed(0.0)
    };
    vec![
        Weighing::new("RAMWeigher", ram(), option!(ram_weight_multiplier)),
        Weighing::new("CPUWeigher", cpu::cpu(), option!(cpu_weight_multiplier)),
        Weighing::new("DiskWeigher", disk::disk(), option!(disk_weight_multiplier)),
        Weighing::new("IoOpsWeigher", io_ops::io_ops(), option!(io_ops_weight_multiplier)),
        Weighing::new("NumInstancesWeigher", num_instances(), option!(num_instances_weight_multiplier)),
        Weighing::new(
            "HypervisorVersionWeigher",
            hypervisor_version(),
            option!(hypervisor_version_weight_multiplier),
        ),
        Weighing::new(
            "BuildFailureWeigher",
            build_failure(),
            option!(build_failure_weight_multiplier).negated(),
        ),
        Weighing::new(
            "ServerGroupSoftAffinityWeigher",
            SoftGroup(SoftAffinity),
            option!(soft_affinity_weight_multiplier),
        ),
        Weighing::new(
            "ServerGroupSoftAntiAffinityWeigher",
            SoftGroup(SoftAntiAffinity),
            option!(soft_anti_affinity_weight_multiplier),
        ),
        Weighing::new("MetricsWeigher", metrics, metrics_multiplier),
        Weighing::new("ImagePropertiesWeigher", ImageProperties { ratios }, image_multiplier),
        Weighing::new("PCIWeigher", pci::Pci, option!(pci_weight_multiplier)),
        Weighing::new("CrossCellWeigher", cross_cell::CrossCell, cross_cell_multiplier),
    ]
}

/// The costs of Cisco's solver scheduler, negated. They count only where they are named.
pub fn costs(settings: &Settings, metrics: &[(String, f64)]) -> Vec<Weighing> {
    use Scaling::{Largest, Raw};
    fn cost(name: &str, weigher: impl Weigher, multiplier: f64, scaling: Scaling) -> Weighing {
        Weighing { scaling, ..Weighing::new(name, weigher, Multiplier::fixed(multiplier)) }
    }
    let options = &settings.solver_scheduler;
    let unavailable = settings.metrics.weight_multiplier_of_unavailable;
    let metrics = RelativeMetrics { ratios: metrics.to_vec(), unavailable };
    vec![
        cost("RamCost", ram(), options.ram_cost_multiplier, Largest),
        cost("VcpuCost", physical_cpu::physical_cpu(), options.vcpu_cost_multiplier, Largest),
        cost("IoOpsCost", io_ops::io_ops(), -options.io_ops_cost_multiplier, Largest),
        cost("MetricsCost", metrics, options.metrics_cost_multiplier, Largest),
        cost("AffinityCost", SoftHint(SOFT_SAME_HOST), options.affinity_cost_multiplier, Raw),
        cost("AntiAffinityCost", SoftHint(SOFT_DIFFERENT_HOST), -options.anti_affinity_cost_multiplier, Raw),
        cost("TenantRackAffinityCost", TenantRack, options.tenant_rack_affinity_cost_multiplier, Raw),
    ]
}
