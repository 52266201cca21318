//! Nova's configuration, as `zonecast nova-scheduler` reads it.

use serde_json::json;

use super::*;
use crate::openstack::{self, Login};
use crate::policy::Registry;
use crate::settings::nova_scheduler;

const PLACEMENT: &str = "[placement]\nauth_type = admin_token\ntoken = t\nendpoint = http://placement\n";

/// Writes the files under a home folder, and loads from the sources, of which a name with no dot is a folder.
fn load_from(
    files: &[(&str, &str)],
    given: &[&str],
    more: &[(&str, &str)],
) -> Result<(Settings, openstack::Settings), String> {
    let home = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = home.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let source =
        |name: &&str| if name.contains('.') { Source::File } else { Source::Folder }(home.path().join(name));
    let sources = variables(&[more, &[("HOME", home.path().to_str().unwrap())]].concat());
    let registry = Registry::default();
    let loaded = nova_scheduler::load(&Vec::from_iter(given.iter().map(source)), &sources, false, &registry)
        .and_then(|(settings, cloud)| settings.build_policy(&registry).map(|_| (settings, cloud)));
    loaded.map_err(|error| error.to_string().replace(&format!("{}/", home.path().display()), ""))
}

fn load_text(text: &str) -> Result<(Settings, openstack::Settings), String> {
    load_from(&[("a.conf", PLACEMENT), ("b.conf", text)], &["a.conf", "b.conf"], &[])
}

#[test]
fn files_folders_and_variables_override_in_order_and_refer_to_each_other() {
    let files = [
        (
            "base.conf",
            "\u{feff}[DEFAULT]\r\ntransport_url = rabbit://u:p$$@$my_ip/\r\nhost = first\r\nreport_interval = 1\r\n",
        ),
        (
            "more/20.conf",
            "[DEFAULT]\nhost = third\nmy_ip = 10.0.0.9\n[placement]\ncafile = $state_path/${DEFAULT.host}.pem",
        ),
        ("more/10.conf", "[DEFAULT]\nhost = second\n"),
        ("more/30.conf.bak", "[DEFAULT]\nhost = never\n"),
        ("last.conf", PLACEMENT),
    ];
    let (settings, cloud) =
        load_from(&files, &["base.conf", "more", "last.conf"], &[("OS_DEFAULT__REPORT_INTERVAL", "7")])
            .unwrap();
    assert_eq!(String::from(settings.bus.transport_url), "rabbit://u:p$@10.0.0.9/");
    assert_eq!((&*cloud.queues.host, cloud.report_interval.as_secs()), ("third", 7));
    assert_eq!(cloud.placement.tls.ca_file, Some("/var/lib/nova/third.pem".into()));
    assert_eq!(load_from(&files, &["more", "base.conf", "last.conf"], &[]).unwrap().1.queues.host, "first");
}

#[test]
fn the_default_files_and_folders_are_found() {
    let files = [
        (".nova/nova.conf", PLACEMENT),
        ("nova.conf", "not read, since an earlier folder has one"),
        ("nova-scheduler.conf", "[scheduler]\nmax_attempts = 5\nimage_metadata_prefilter = True"),
        (".nova/nova.conf.d/x.conf", "[scheduler]\nmax_attempts = 6"),
    ];
    let (settings, cloud) = load_from(&files, &[], &[]).unwrap();
    assert_eq!((settings.policy.scheduler.max_attempts, cloud.worker.image_metadata_prefilter), (6, true));
}

#[test]
fn what_is_for_novas_other_services_is_not_read_and_no_name_is_novas() {
    let text = "[DEFAULT]\ndefault_schedule_zone = east\ncontrol_exchange = cloud\nlog_dir = $nothing\n\
                [quota]\ncores = 1\n[libvirt]\nimages_type = rbd\n[scheduler]\nlimit_tenants_to_placement_aggregate = true";
    let (settings, cloud) = load_text(text).unwrap();
    assert_eq!(settings.policy, policy::Settings { serves_nova: true, ..policy::Settings::default() });
    assert_eq!(settings.warnings, ["[neutron] has no auth_type, so a call that names a port will fail"]);
    assert_eq!((&*settings.bus.scheduler_topic, &*settings.bus.control_exchange), ("zonecast", "zonecast"));
    assert_eq!((&*cloud.queues.control_exchange, cloud.queues.is_durable), ("cloud", false));
}

#[test]
fn what_would_change_novas_choice_stops_the_start_at_its_line() {
    for (text, words) in [
        ("[filter_scheduler]\nenabled_filters = ComputeFilter,SiteFilter", "SiteFilter"),
        ("[filter_scheduler]\navailable_filters = site.ComputeFilter", "site.ComputeFilter"),
        ("[filter_scheduler]\nweight_classes = site.RAMWeigher", "site.RAMWeigher"),
        ("[filter_scheduler]\npci_in_placement = true", "pci_in_placement"),
        ("[filter_scheduler]\nimage_props_weight_multiplier = 1", "image_props_weight_multiplier"),
        ("[DEFAULT]\nservicegroup_driver = mc", "servicegroup_driver"),
        ("[scheduler]\nimage_metadata_prefilter = perhaps", "true or false"),
        ("[placement]\nauth_type = v3oidcpassword", "auth_type"),
        ("[oslo_messaging_notifications]\ndriver = routing", "driver"),
    ] {
        let error = load_text(text).err().unwrap_or_else(|| panic!("{text}"));
        assert!(error.starts_with("b.conf:2: ") && error.contains(words), "{error}");
    }
    assert!(load_text("[filter_scheduler]\navailable_filters = site.Unused").is_ok());
}

#[test]
fn each_login_becomes_keystones_request() {
    let auth = |lines: &str| {
        let text = format!("[placement]\nauth_section = login\n[login]\nauth_url = http://keystone\n{lines}");
        let Login::Keystone { auth, .. } = load_text(&text)?.1.placement.login else { panic!("{lines}") };
        Ok::<_, String>(auth)
    };
    let password = "auth_type = password\nusername = u\npassword = [a #b\nproject_name = s\n";
    let (default, own) = (json!({"id": "default"}), json!({"name": "Own"}));
    assert_eq!(
        auth(&format!("{password}default_domain_id = default\nuser_domain_name = Own")),
        Ok(json!({
            "identity": {"methods": ["password"], "password": {"user": {"name": "u", "domain": own, "password": "[a #b"}}},
            "scope": {"project": {"name": "s", "domain": default}},
        }))
    );
    assert!(auth(password).unwrap_err().contains("login.user_domain_name"));
    assert_eq!(
        auth(
            "auth_type = v3applicationcredential\napplication_credential_id = i\napplication_credential_secret = s"
        ),
        Ok(
            json!({"identity": {"methods": ["application_credential"], "application_credential": {"id": "i", "secret": "s"}}})
        )
    );
}

#[test]
fn options_have_the_effect_that_they_have_on_nova() {
    let (settings, cloud) = load_text(
        "[DEFAULT]\nreport_interval = 120\n\
         [oslo_messaging_rabbit]\nrabbit_qos_prefetch_count = 1\nssl_cert_file = /both.pem\n\
         [oslo_messaging_notifications]\ndriver = messagingv2\ntransport_url = rabbit://n/?ssl=1&ssl_ca_file=%2Fca.pem",
    )
    .unwrap();
    assert_eq!((settings.rules.service_down_time, cloud.service_down_time), (300, 300));
    assert!(settings.rabbit.prefetch() > 1);
    assert_eq!(settings.rabbit.ssl_key_file, Some("/both.pem".into()));
    let of_notifications = settings.rabbit.with_query(&cloud.notifications.query);
    assert_eq!((of_notifications.ssl, of_notifications.ssl_ca_file), (true, Some("/ca.pem".into())));
    assert!(settings.warnings.iter().any(|warning| warning.contains("[neutron]")));
}
