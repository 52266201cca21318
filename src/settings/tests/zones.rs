use std::time::Duration;

use super::*;
use crate::zones::{Child, Key as Secret};

const HOME: &str = "[DEFAULT]\ntransport_url = 'amqp://me:pw@mq/top'\nzone_name = 'europe'\n";

fn children(tables: &str) -> Result<Settings, String> {
    load("a.toml", &format!("{HOME}[zones]\nchildren = [{tables}]"))
}

#[test]
fn every_kind_of_source_gives_the_same_tree() {
    let (new, old) = ("ab".repeat(32), "01".repeat(32));
    let toml = format!(
        "[DEFAULT]\nzone_name = 'europe'\nzone_capabilities = ['os=linux;bsd']\nenable_zone_routing = false\n\
         build_plan_encryption_key = ['{new}', '{old}']\n[zones]\noffer_timeout = 0.5\n\
         [[zones.children]]\nname = 'east'\n[[zones.children]]\nNAME = 'west'\nweight_scale = '1'"
    );
    let json = format!(
        r#"{{"DEFAULT": {{"zone_name": "europe", "zone_capabilities": "os = linux;bsd", "enable_zone_routing": "no",
        "build_plan_encryption_key": "{new}, {old}"}},
        "zones": {{"offer_timeout": 0.5, "children": [{{"name": "east", "transport_url": null}}, "west"]}}}}"#
    );
    let keys = format!("{},{old}", new.to_uppercase());
    let conf = format!(
        "[DEFAULT]\nzone_name = europe\nzone_capabilities = os=linux;bsd\nenable_zone_routing = False\n\
         build_plan_encryption_key = {keys}\n[zones]\noffer_timeout = 0.5\nchildren = east, west"
    );
    let from_variables = Settings::load(&variables(&[
        ("ZONECAST_ZONE_NAME", "europe"),
        ("ZONECAST_ZONE_CAPABILITIES", "os=linux;bsd"),
        ("ZONECAST_ENABLE_ZONE_ROUTING", "0"),
        ("ZONECAST_BUILD_PLAN_ENCRYPTION_KEY", &keys),
        ("ZONECAST_ZONES__OFFER_TIMEOUT", "0.5"),
        ("ZONECAST_ZONES__CHILDREN", "east,west"),
    ]));
    let expected = crate::zones::Config {
        name: "europe".into(),
        capabilities: [("os".into(), "linux;bsd".into())].into(),
        keys: vec![Secret([0xab; 32]), Secret([1; 32])],
        offer_timeout: Duration::from_millis(500),
        reroutes: false,
        children: vec![Child::named("east"), Child::named("west")],
        ..Default::default()
    };
    for (name, text) in [("a.toml", toml), ("a.json", json), ("nova.conf", conf)] {
        assert_eq!(load(name, &text).map(|settings| settings.zones()).as_ref(), Ok(&expected), "{name}");
    }
    assert_eq!(from_variables.unwrap().zones(), expected);
}

#[test]
fn a_childs_topic_follows_its_name_only_on_the_same_broker() {
    let cases = [
        // fields, is far, topic, exchange
        ("", false, "east", "nova"),
        (", transport_url = 'rabbit://you:pw@MQ:5672,you:pw@mq2/top'", false, "east", "nova"),
        (", transport_url = 'amqp://me:pw@mq/other'", true, "scheduler", "nova"),
        (", transport_url = 'amqp://me:pw@mq:5673/top'", true, "scheduler", "nova"),
        (", transport_url = 'amqp://far', scheduler_topic = 't', control_exchange = 'x'", true, "t", "x"),
    ];
    for (fields, is_far, topic, exchange) in cases {
        let settings = children(&format!("{{name = 'east'{fields}}}")).unwrap();
        let links = settings.links(&settings.bus).unwrap();
        let link = &links.children[0];
        assert_eq!(
            (link.far.is_some(), &link.names),
            (is_far, &bus::Names::new(exchange, topic)),
            "{fields}"
        );
        assert_eq!(&*links.address, "europe.scheduler");
    }
}

#[test]
fn a_tree_that_cannot_work_is_refused() {
    let of_children = [
        ("{}", "children[0].name: must be 1 to 40"),
        ("'a', 'a'", "children[1].name: an earlier child is also called `a`"),
        ("'a', {name = 'b', scheduler_topic = 'a'}", "children[1]: `b` is the same zone as `a`"),
        (
            "{name = 'a', transport_url = 'amqp://far'}, {name = 'b', transport_url = 'amqp://far:5672/'}",
            "same zone",
        ),
        ("'scheduler'", "cycle"),
        ("{name = 'a', scheduler_topic = 'scheduler', transport_url = 'amqp://mq/top'}", "cycle"),
        ("'scheduler.journal'", "one of this zone's own queues"),
        ("{name = 'a', scheduler_topic = '#'}", "children[0].scheduler_topic: must be 1 to 200"),
        ("{name = 'a', weight_scale = -1}", "weight_scale: must be at least 0"),
        ("{name = 'a', weight_offset = inf}", "weight_offset: expected a finite number"),
        ("{name = 'a', topic = 'b'}", "unknown key `topic`"),
    ];
    let long = "t".repeat(200);
    let of_files = [
        ("[DEFAULT]\nzone_name = 'a b'", "zone_name: must be 1 to 40"),
        ("[DEFAULT]\nzone_capabilities = 'linux'", "expected `key=value` on one line, found `linux`"),
        ("[DEFAULT]\nzone_capabilities = 'os=a, os=b'", "`os` is given twice"),
        ("[DEFAULT]\nzone_failures_to_offline = 0", "must be at least 1"),
        ("[zones]\noffer_timeout = -1", "from 0.01 to 3600 seconds"),
        ("[zones]\noffer_timeout = 1e300", "from 0.01 to 3600 seconds"),
        ("[zones]\nasked_first = 0", "must be at least 1"),
        (
            &format!(
                "DEFAULT.scheduler_topic = '{long}'\nzones.children = [{{name = 'a', scheduler_topic = '{}'}}]",
                &long[1..]
            ),
            "too long for a routing key",
        ),
    ];
    let outcomes = (of_children.map(|(text, expected)| (children(text), expected)).into_iter())
        .chain(of_files.map(|(text, expected)| (load("a.toml", text), expected)));
    for (outcome, expected) in outcomes {
        let error = outcome.err().unwrap_or_default();
        assert!(error.starts_with("a.toml:") && error.contains(expected), "{expected:?} is not in {error:?}");
    }
}

#[test]
fn a_reload_cannot_make_the_running_zone_its_own_child() {
    let moved =
        load("a.toml", "[DEFAULT]\nscheduler_topic = 'new'\n[zones]\nchildren = 'scheduler'").unwrap();
    assert!(moved.links(&bus::Settings::default()).unwrap_err().to_string().contains("cycle"));
}

#[test]
fn no_key_or_childs_password_is_shown() {
    let key = "c0ffee00".repeat(8);
    let text = |key: &str, port: &str| {
        format!(
            "[DEFAULT]\nbuild_plan_encryption_key = '{key}'\n\
             [[zones.children]]\nname = 'a'\ntransport_url = 'amqp://me:c0ffee@far:{port}'"
        )
    };
    let settings = load("a.toml", &text(&key, "1")).unwrap();
    let mut shown: Vec<_> = settings.in_force().iter().map(|option| option.value.to_string()).collect();
    assert!(shown.concat().contains("amqp://me:***@far:1"));
    shown.push(format!("{:?} {:?}", settings.zones(), settings.links(&settings.bus)));
    for bad in [text(&key[..32], "1"), text(&key.replace("00", "zz"), "1"), text(&key, "port")] {
        shown.push(load("a.toml", &bad).err().unwrap());
    }
    assert!(!shown.concat().contains("c0ffee"), "{shown:?}");
}

#[test]
fn the_example_files_form_one_tree() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/config/zones");
    let read = |file: std::io::Result<std::fs::DirEntry>| {
        let settings =
            Settings::load(&Sources { files: vec![file.unwrap().path()], ..Sources::default() }).unwrap();
        (settings.zones().name, settings)
    };
    let zones: BTreeMap<_, _> = std::fs::read_dir(folder).unwrap().map(read).collect();
    let mut links = 0;
    for parent in zones.values() {
        for link in parent.links(&parent.bus).unwrap().children {
            let child = &zones[&link.name].bus;
            assert_eq!(child.names(), link.names);
            assert!(
                link.far.as_ref().unwrap_or(&parent.bus.transport_url).is_same_place(&child.transport_url)
            );
            links += 1;
        }
    }
    assert_eq!((zones.len(), links), (5, 4));
}
