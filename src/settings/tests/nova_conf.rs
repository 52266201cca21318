use super::*;

#[test]
fn a_nova_conf_means_what_its_toml_does() {
    let cases = [
        (
            "# a\n; b\n[DEFAULT]\ndebug: True\nmy_ip = 1\n[database]\ndebug = x\nconnection = $nothing\n\
             [default]\nsettle_time = 1\nsettle_time='5'\nservice_down_time =\ntransport_url = rabbit://\n",
            "[DEFAULT]\ndebug = true\nsettle_time = 5",
        ),
        (
            "[filter_scheduler]\nenabled_filters = a.A,\n  B,\n\tC\nweight_classes =\n\
             available_filters = x\navailable_filters = y",
            "[filter_scheduler]\nenabled_filters = ['a.A', 'B', 'C']\nweight_classes = []\navailable_filters = ['x', 'y']",
        ),
        (
            "[DEFAULT]\nmy_ip = h\nat = ${other.user}\ntransport_url = rabbit://$at:a#;$$b\\$c$1@$my_ip/?ssl=1&x=y\n\
             [other]\nuser = u\n[oslo_messaging_rabbit]\nssl = false",
            "[DEFAULT]\ntransport_url = 'rabbit://u:a#;$b$c$1@h/'\n[oslo_messaging_rabbit]\nssl = true",
        ),
        (
            "[DEFAULT]\ncpu_allocation_ratio = 0.0\ninitial_cpu_allocation_ratio = 4\ndisk_allocation_ratio = 0\n\
             ram_allocation_ratio = 2\ninitial_ram_allocation_ratio = 3",
            "[DEFAULT]\ncpu_allocation_ratio = 4\nram_allocation_ratio = 2",
        ),
        (
            "[DEFAULT]\nscheduler_max_attempts = 9\nram_weight_multiplier = -1\n[scheduler]\ndriver = chance",
            "[DEFAULT]\nscheduler_driver = 'chance'\n[scheduler]\nmax_attempts = 9\n\
             [filter_scheduler]\nram_weight_multiplier = -1",
        ),
        (
            "[DEFAULT]\nquota_cores = 8\nquota_ram = 1\n[quota]\nram = -1\ninstances = 3\nkey_pairs = 100",
            "[quota]\ncores = 8\ninstances = 3",
        ),
        (
            "[DEFAULT]\nrabbit_userid = old\n[oslo_messaging_rabbit]\nrabbit_hosts = a:1, b\nrabbit_port = 2\n\
             rabbit_userid = u\nrabbit_password = p/",
            "[DEFAULT]\ntransport_url = 'rabbit://u:p%2F@a:1,u:p%2F@b:2/%2F'",
        ),
    ];
    for (conf, toml) in cases {
        let expected = values(load("a.toml", toml).unwrap());
        for conf in
            [conf.to_owned(), format!("\u{feff}{}", conf.replace('\n', "\r\n")), conf.replace('\n', "\r")]
        {
            let settings = load("nova.conf", &conf).unwrap();
            assert_eq!(settings.warnings, [""; 0]);
            assert_eq!(values(settings), expected, "{conf}");
        }
    }
}

#[test]
fn every_older_name_stands_for_an_option_in_json_too() {
    let schema = schema();
    for (older, today) in &schema.aliases {
        let default = schema.default_of(today).unwrap_or_else(|| panic!("{today} is no option"));
        let value = schema.default_of(older).map_or(1.into(), |_| default.clone());
        let json = serde_json::json!({older.section.clone().unwrap(): {&older.name: value}});
        let settings = load("a.json", &json.to_string()).unwrap();
        assert_ne!(settings.origins.of(&today.to_string()), &Origin::Default, "{older}");
    }
}

#[test]
fn a_near_miss_is_a_warning() {
    let cases = [
        ("[filter_scheduler]\nenabled_filter = A", "did you mean `enabled_filters`?"),
        ("[DEFAULT]\nscheduler_default_filter = A", "did you mean `scheduler_default_filters`?"),
        ("[scheduler]\nenabled_filters = A", "it belongs in section [filter_scheduler]"),
        ("[filter_scheduler]\ndriver = chance", "in section [node] or in section [scheduler]"),
        ("\n[filter-scheduler]\na = 1\nb = 2", "did you mean [filter_scheduler]?"),
        ("\n[aggregate:fast]\nhosts = a", "with a second --config"),
    ];
    for (text, expected) in cases {
        let warnings = load("nova.conf", text).unwrap().warnings;
        let is_expected = |warning: &str| warning.contains("nova.conf:2: ") && warning.ends_with(expected);
        assert!(matches!(&warnings[..], [only] if is_expected(only)), "{warnings:?}");
    }
}

#[test]
fn a_bad_nova_conf_is_refused_by_line_and_shows_no_password() {
    let cases = [
        ("debug = true", "1: this option is outside any section"),
        ("[DEFAULT]\nisolated_hosts = a # b", "2: a comment needs a line of its own"),
        ("[DEFAULT", "1: expected `[section]`"),
        ("[DEFAULT]\nhunter2", "2: expected `name = value`"),
        ("[DEFAULT]\n  debug = true", "2: this line is indented"),
        ("[DEFAULT]\n\nscheduler_max_attempts = 0", "3: scheduler.max_attempts: must be at least 1"),
        ("[DEFAULT]\ntransport_url = rabbit://u:$hunter2@h", "2: a `$` refers to an option"),
        ("[DEFAULT]\ntransport_url = rabbit://u:a?hunter2@h", "2: DEFAULT.transport_url"),
        ("[DEFAULT]\ndebug = $a\na = $hunter2", "3: a `$` refers to an option"),
        ("[DEFAULT]\nisolated_hosts = a,\n $hunter2", "3: a `$` refers to an option"),
        ("[DEFAULT]\nisolated_hosts = a,\n b # c", "3: a comment needs a line of its own"),
        ("[DEFAULT]\nisolated_hosts = a,\n # b,\n c", "3: an indented comment"),
        ("[DEFAULT]\nrabbit_port = x\nrabbit_userid = u", "2: DEFAULT.rabbit_port: expected a port"),
        ("[DEFAULT]\nrabbit_hosts = a:x\nrabbit_password = hunter2", "2: DEFAULT.transport_url"),
        ("[node]\ntraits = A,\n B C", "3: node.traits: the name `B C`"),
        ("[zones]\nchildren = a,\n b c", "3: zones.children[1]"),
        ("[DEFAULT]\ndebug = $a\na = $a$a", "3: its `$` references form a cycle"),
        ("[DEFAULT]\nisolated_hosts = a,\n rabbit_password = hunter2", "3: this indented line continues"),
        ("[DEFAULT]\nisolated_hosts = a\n b", "3: this indented line continues"),
        ("[DEFAULT]\nmy_cost_fn_weight = 1", "2: unknown option `my_cost_fn_weight`"),
        ("[DEFAULT]\nisolated_hosts = ['a']", "2: this looks like TOML"),
        ("[DEFAULT]\nisolated_hosts = [\n  'a',\n]", "4: this looks like TOML"),
        ("[[aggregates]]\nname = 'a'", "1: this looks like TOML"),
        ("{\"DEFAULT\": {}}", "1: this looks like JSON"),
    ];
    for (text, expected) in cases {
        let error = load("nova", text).err().unwrap_or_default();
        assert!(
            error.starts_with(&format!("nova:{expected}")) && !error.contains("hunter2"),
            "{text:?} gave {error:?}"
        );
    }
}

#[test]
fn options_that_would_change_novas_choice_are_followed_or_named() {
    let text = "[DEFAULT]\nscheduler_driver=nova.scheduler.multi.MultiScheduler\ncompute_scheduler_driver=simple\n\
        reserved_host_cpus=0\n[scheduler]\nlimit_tenants_to_placement_aggregate=True\n";
    let settings = load("nova.conf", text).unwrap();
    assert_eq!(settings.policy.general.scheduler_driver, "simple");
    assert!(
        matches!(&settings.warnings[..], [only] if only.contains("AggregateMultiTenancyIsolation")),
        "{:?}",
        settings.warnings
    );
    assert!(load("nova.conf", "--verbose=1\n").is_err_and(|error| error.contains("flag file")));
}

#[test]
fn no_option_of_novas_is_taken_for_a_misspelling() {
    let schema = schema();
    let unread: Vec<_> = nova_names::options().filter(|key| !schema.reads(key)).collect();
    assert!(unread.len() > 300);
    let entry = |key: &&Key| format!("[{}]\n{} =\n", key.section.as_ref().unwrap(), key.name);
    assert_eq!(load("nova.conf", &String::from_iter(unread.iter().map(entry))).unwrap().warnings, [""; 0]);

    for text in
        ["[quota]\ndriver = 1", "[DEFAULT]\nlog_file = 1", "[libvirt]\nimages_type = 1", "[cells]\na = 1"]
    {
        let error = load("a.toml", text).err().unwrap();
        assert!(error.ends_with("it is Nova's, and is not read"), "{error}");
    }
    assert!(load("a.toml", "[quota]\ndrivr = 1").is_err_and(|error| error.contains("Nova has `driver`")));
    assert_eq!(load("nova.conf", "[quota]\ndrivr = 1").unwrap().warnings, [""; 0]);
    let warnings = Settings::load(&variables(&[("ZONECAST_QUOTA__DRIVER", "x")])).unwrap().warnings;
    assert!(warnings[0].ends_with("is Nova's and is not read"), "{warnings:?}");
}

#[test]
fn a_quota_driver_that_would_change_the_quotas_is_said_not_to_be_read() {
    let warnings =
        |driver| load("nova.conf", &format!("[quota]\ndriver = nova.quota.{driver}")).unwrap().warnings;
    assert_eq!(warnings("DbQuotaDriver"), [""; 0]);
    let warnings = warnings("NoopQuotaDriver");
    assert!(
        matches!(&warnings[..], [only] if only.contains("is not read; the limits in [quota]")),
        "{warnings:?}"
    );
}

#[test]
fn an_unknown_plug_in_is_cited_by_its_own_line_and_only_a_slip_gets_a_suggestion() {
    let cases = [
        ("enabled_filters = ComputeFilter,\n IoOpsFiltr", true),
        ("enabled_filters = ComputeFilter,\n nova.cells.filters.different_cell.DifferentCellFilter", false),
        ("enabled_filters =\n BlazarFilter,\n ComputeFilter", false),
        ("enabled_filters =\n RAMWeigher", false),
        ("weight_classes =\n RamByInstanceTypeWeigher", false),
        ("[scheduler]\ndriver = fake_scheduler", false),
    ];
    for (option, is_slip) in cases {
        let settings = load("nova.conf", &format!("[filter_scheduler]\n{option}")).unwrap();
        let error = settings.build_policy(&policy::Registry::default()).err().unwrap().to_string();
        assert!(error.contains("nova.conf:3: "), "{error}");
        assert_eq!(
            (error.contains("the nearest name"), error.contains("zonecast has no")),
            (is_slip, !is_slip),
            "{error}"
        );
    }
}

#[test]
fn text_in_another_encoding_is_cited_by_line() {
    let error = with_file("nova.conf", "", |path| {
        std::fs::write(&path, b"[DEFAULT]\n\n# Z\xfcrich\n").unwrap();
        read_text(&path, "a file", 1)
    });
    assert!(error.unwrap_err().starts_with("nova.conf:3: this is not UTF-8"));
}

#[test]
fn racks_come_from_the_sections_of_rack_config_that_have_the_prefix() {
    let with_racks = |text: &str| {
        with_file("ml2.ini", text, |path| {
            let conf = format!("[DEFAULT]\nrack_config = {}\nrack_config_prefix = tor", path.display());
            Ok(load("nova.conf", &conf).map(|settings| settings.policy.aggregates))
        })
        .unwrap()
    };
    let racks = with_racks("\u{feff}[TOR:a]\r\nh1=1/1\r\nh2 = 1/2\r\n\r\n[other]\r\nh3=x\r\n").unwrap();
    let expected = policy::Aggregate {
        name: "TOR:a".into(),
        hosts: vec!["h1".into(), "h2".into()],
        metadata: [("rack".into(), "TOR:a".into())].into(),
    };
    assert_eq!(racks, [expected]);
    assert!(with_racks("[other]\nh3=x").unwrap_err().contains("ml2.ini: there is no host in a section"));
    let error = with_racks("[tor:a]\nhunter2").unwrap_err();
    assert!(error.contains("expected `name = value`") && !error.contains("hunter2"), "{error}");
}
