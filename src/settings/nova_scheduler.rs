//! The settings of `zonecast nova-scheduler`: all that nova-scheduler would read of Nova's configuration, and no more.

use std::time::Duration;

use super::error::Error;
use super::ini::Setting;
use super::oslo::{Options, Source, Texts};
use super::schema::{DEFAULT, RABBIT_SECTION as RABBIT};
use super::{Settings, Sources, keystoneauth, nova_conf};
use crate::bus::{MAX_TOPIC_BYTES, NOVA_ZONE, NovaQueues, SHADOW_ZONE, TransportUrl, is_routable};
use crate::nova;
use crate::openstack::{self, Login, Notifications};
use crate::policy::Registry;

const FILTERS: &str = "filter_scheduler";
const SCHEDULER: &str = "scheduler";
const NOTIFICATIONS: &str = "oslo_messaging_notifications";

/// The options outside the sections of the filters and the broker that a worker shares with nova-scheduler. Quotas and
/// the default zone are the API's affair.
const SHARED: [(&str, &str); 8] = [
    (DEFAULT, "transport_url"),
    (DEFAULT, "default_availability_zone"),
    (DEFAULT, "service_down_time"),
    (DEFAULT, "debug"),
    (DEFAULT, "use_json"),
    (SCHEDULER, "max_attempts"),
    ("compute", "packing_host_numa_cells_allocation_strategy"),
    ("pci", "alias"),
];

fn is_shared(setting: &Setting) -> bool {
    let is_in = |section: &str| setting.section.eq_ignore_ascii_case(section);
    [FILTERS, "metrics", RABBIT].into_iter().any(is_in)
        || SHARED.iter().any(|(section, name)| is_in(section) && setting.name.eq_ignore_ascii_case(name))
}

fn zone(name: &str, texts: &Texts, all: &[Setting], sources: &Sources) -> Result<Settings, Error> {
    let mut settings = Settings::assemble(sources, |schema, layers, warnings| {
        layers.overlay(nova_conf::pick(all, is_shared, &|line| texts.origin(line), schema, warnings)?)
    })?;
    (settings.bus.scheduler_topic, settings.bus.control_exchange) = (name.into(), name.into());
    settings.policy.serves_nova = true;
    // Nova acknowledges a call before it works on it, so its prefetch does not bound the calls in hand.
    settings.rabbit.rabbit_qos_prefetch_count = 0;
    // Nova corrects a time within which no host could report.
    let interval: u32 = Options::new(texts, all).number(DEFAULT, "report_interval", 10)?;
    if settings.rules.service_down_time <= interval {
        settings.rules.service_down_time = interval.saturating_mul(5) / 2;
    }
    // To oslo.messaging, a certificate's file may hold its key too.
    let rabbit = &mut settings.rabbit;
    rabbit.ssl_key_file = rabbit.ssl_key_file.take().or_else(|| rabbit.ssl_cert_file.clone());
    Ok(settings)
}

/// What a command needs to reach the zone.
pub fn load_zone(given: &[Source], sources: &Sources) -> Result<Settings, Error> {
    let texts = Texts::read(given, &sources.variables)?;
    zone(NOVA_ZONE, &texts, &texts.parse()?, sources)
}

/// `sources` gives the variables and the flags, and its files are not read.
pub fn load(
    given: &[Source],
    sources: &Sources,
    is_shadow: bool,
    registry: &Registry,
) -> Result<(Settings, openstack::Settings), Error> {
    let texts = Texts::read(given, &sources.variables)?;
    let all = texts.parse()?;
    let mut settings = zone(if is_shadow { SHADOW_ZONE } else { NOVA_ZONE }, &texts, &all, sources)?;

    let options = &mut Options::new(&texts, &all);
    refuse_unsupported(options, &settings, registry)?;
    let notifications = notifications(options)?;
    let sends_notifications = notifications.is_logged || !notifications.envelopes.is_empty();
    let seconds = |seconds: u32| Duration::from_secs(seconds.max(1).into());
    let cloud = openstack::Settings {
        worker: nova::Settings { is_shadow, sends_notifications, ..pre_filters(options)? },
        queues: NovaQueues { is_shadow, ..queues(options)? },
        placement: keystoneauth::read(options, "placement", "placement")?,
        neutron: keystoneauth::read(options, "neutron", "network")?,
        notifications,
        service_down_time: settings.rules.service_down_time,
        report_interval: seconds(options.number(DEFAULT, "report_interval", 10)?),
        rpc_timeout: seconds(options.number(DEFAULT, "rpc_response_timeout", 60)?),
        // Nova takes 0 for its default interval.
        discovery_interval: match options.number(SCHEDULER, "discover_hosts_in_cells_interval", -1_i32)? {
            ..0 => None,
            0 => Some(seconds(60)),
            interval => Some(seconds(interval.unsigned_abs())),
        },
    };
    if cloud.placement.login == Login::Unset {
        return Err(options.error("placement", "auth_type", "is missing, so Placement cannot be reached"));
    }
    if cloud.neutron.login == Login::Unset {
        settings.warnings.push("[neutron] has no auth_type, so a call that names a port will fail".into());
    }
    Ok((settings, cloud))
}

fn pre_filters(options: &mut Options) -> Result<nova::Settings, Error> {
    let defaults = nova::Settings::default();
    macro_rules! flags {
        ($($name:ident),*) => { nova::Settings { $($name: options.flag(SCHEDULER, stringify!($name))?,)* ..defaults } };
    }
    Ok(nova::Settings {
        disable_fallback_pcpu_query: options.flag("workarounds", "disable_fallback_pcpu_query")?,
        read_whole_up_to: options.number("zonecast", "read_whole_up_to", defaults.read_whole_up_to)?,
        ..flags!(
            limit_tenants_to_placement_aggregate,
            placement_aggregate_required_for_tenants,
            enable_isolated_aggregate_filtering,
            query_placement_for_image_type_support,
            query_placement_for_routed_network_aggregates,
            image_metadata_prefilter
        )
    })
}

/// A name that goes into a queue's.
fn routable(options: &Options, section: &str, name: &str, text: String) -> Result<String, Error> {
    if is_routable(&text) && text.len() <= MAX_TOPIC_BYTES {
        return Ok(text);
    }
    Err(options.error(
        section,
        name,
        format!("may have up to {MAX_TOPIC_BYTES} letters, digits, `-`, `_`, `.` and `:`"),
    ))
}

fn queues(options: &mut Options) -> Result<NovaQueues, Error> {
    let mut quorum_limits = Vec::new();
    for (name, argument) in [
        ("rabbit_quorum_delivery_limit", "x-delivery-limit"),
        ("rabbit_quorum_max_memory_length", "x-max-in-memory-length"),
        ("rabbit_quorum_max_memory_bytes", "x-max-in-memory-bytes"),
    ] {
        quorum_limits
            .extend(Some((argument, options.number(RABBIT, name, 0)?)).filter(|&(_, limit)| limit != 0));
    }
    let mut name = |name| {
        let text = options.text(DEFAULT, name)?.unwrap_or_default();
        routable(options, DEFAULT, name, text)
    };
    let queues = NovaQueues {
        control_exchange: name("control_exchange")?,
        host: name("host")?,
        is_shadow: false,
        is_durable: options.flag(RABBIT, "amqp_durable_queues")?,
        is_auto_delete: options.flag(RABBIT, "amqp_auto_delete")?,
        is_mirrored: options.flag(RABBIT, "rabbit_ha_queues")?,
        is_quorum: options.flag(RABBIT, "rabbit_quorum_queue")?,
        is_fanout_quorum: options.flag(RABBIT, "rabbit_transient_quorum_queue")?,
        quorum_limits,
        transient_ttl_s: options.number(RABBIT, "rabbit_transient_queues_ttl", 1800)?,
    };
    if queues.is_mirrored && queues.is_quorum {
        return Err(options.error(
            RABBIT,
            "rabbit_ha_queues",
            "cannot be set together with rabbit_quorum_queue",
        ));
    }
    Ok(queues)
}

fn notifications(options: &mut Options) -> Result<Notifications, Error> {
    let mut notifications = Notifications::default();
    for driver in options.repeated(NOTIFICATIONS, "driver")? {
        match &*driver.to_lowercase() {
            "messagingv2" => notifications.envelopes.push(true),
            "messaging" => notifications.envelopes.push(false),
            "log" => notifications.is_logged = true,
            "noop" | "test" => {}
            _ => {
                return Err(options.error(
                    NOTIFICATIONS,
                    "driver",
                    "must be messagingv2, messaging, log or noop",
                ));
            }
        }
    }
    if let Some(url) =
        options.text(NOTIFICATIONS, "transport_url")?.filter(|_| !notifications.envelopes.is_empty())
    {
        let (address, query) = url.split_once('?').unwrap_or((&url, ""));
        let address = address.parse::<TransportUrl>();
        notifications.query = query.into();
        notifications.url =
            Some(address.map_err(|error| options.error(NOTIFICATIONS, "transport_url", error))?);
    }
    let format = options.text("notifications", "notification_format")?.unwrap_or("unversioned".into());
    let formats: &[bool] = match &*format.to_lowercase() {
        "unversioned" => &[false],
        "versioned" => &[true],
        "both" => &[false, true],
        _ => {
            return Err(options.error(
                "notifications",
                "notification_format",
                "must be unversioned, versioned or both",
            ));
        }
    };
    for &is_versioned in formats {
        let (section, name, default) = match is_versioned {
            true => ("notifications", "versioned_notifications_topics", "versioned_notifications"),
            false => (NOTIFICATIONS, "topics", "notifications"),
        };
        for topic in options.list(section, name, default)? {
            notifications.topics.push((routable(options, section, name, topic)?, is_versioned));
        }
    }
    Ok(notifications)
}

/// Stops the start at what would make Nova choose otherwise.
fn refuse_unsupported(options: &mut Options, settings: &Settings, registry: &Registry) -> Result<(), Error> {
    let filters = &settings.policy.filter_scheduler;
    if filters.pci_in_placement {
        return Err(options.error(
            FILTERS,
            "pci_in_placement",
            "zonecast cannot match a guest's cells to these providers",
        ));
    }
    if filters.image_props_weight_multiplier != 0.0 {
        let problem = "zonecast does not read the images of the servers on each host; set it to 0";
        return Err(options.error(FILTERS, "image_props_weight_multiplier", problem));
    }
    if options.text(DEFAULT, "servicegroup_driver")?.is_some_and(|driver| !driver.eq_ignore_ascii_case("db"))
    {
        return Err(options.error(
            DEFAULT,
            "servicegroup_driver",
            "zonecast reads heartbeats only from the database",
        ));
    }
    // A site's own class may bear the name of a built-in one.
    let is_foreign =
        |path: &&String| path.contains('.') && !path.starts_with("nova.scheduler.") && !registry.has(path);
    let is_enabled =
        |path: &&String| filters.enabled_filters.iter().any(|name| path.ends_with(&format!(".{name}")));
    let own_filter = filters
        .available_filters
        .iter()
        .filter(is_foreign)
        .find(is_enabled)
        .map(|it| ("available_filters", it));
    match own_filter.or(filters.weight_classes.iter().find(is_foreign).map(|it| ("weight_classes", it))) {
        Some((name, path)) => {
            let problem =
                format!("{path:?} is not Nova's own, and zonecast loads no Python; see docs/placement.md");
            Err(options.error(FILTERS, name, problem))
        }
        None => Ok(()),
    }
}
