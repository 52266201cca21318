mod hardware;
mod nova_conf;
mod nova_scheduler;
mod reference;
mod zones;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::*;

const SAMPLE: &str = include_str!("../../../config/zonecast.toml");
const MANUAL: &str =
    concat!(include_str!("../../../docs/configuring.md"), include_str!("../../../docs/zones.md"));

/// Calls `read` with the path of a file, and takes the folder out of its error.
fn with_file<T>(name: &str, text: &str, read: impl FnOnce(PathBuf) -> Result<T, Error>) -> Result<T, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, text).unwrap();
    read(path).map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

fn load(name: &str, text: &str) -> Result<Settings, String> {
    with_file(name, text, |path| Settings::load(&Sources { files: vec![path], ..Sources::default() }))
}

fn variables(pairs: &[(&str, &str)]) -> Sources {
    let variables = pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    Sources { variables, ..Sources::default() }
}

fn values(settings: Settings) -> impl PartialEq + std::fmt::Debug {
    (settings.zones(), settings.rules, settings.policy, settings.bus, settings.rabbit, settings.logging)
}

#[test]
fn each_source_overrides_the_ones_before_it() {
    let text = "[DEFAULT]\nsettle_time = 1\nservice_down_time = 1\nlog_level = 'error'";
    let settings = with_file("a.toml", text, |path| {
        Settings::load(&Sources {
            files: vec![path],
            flags: vec![Flag { name: "--log-level", option: "log_level", value: "trace".into() }],
            ..variables(&[("ZONECAST_SERVICE_DOWN_TIME", "2"), ("ZONECAST_LOG_LEVEL", "warn")])
        })
    })
    .unwrap();
    assert_eq!((settings.rules.settle_time, settings.rules.service_down_time), (1, 2));
    assert_eq!(settings.logging.level(), Level::Trace);
    assert_eq!(settings.origins.of("DEFAULT.log_level"), &Origin::Flag("--log-level"));
    assert_eq!(settings.origins.of("DEFAULT.debug"), &Origin::Default);
}

#[test]
fn files_as_people_type_them_mean_the_same_as_a_clean_one() {
    let clean = "[DEFAULT]\ndebug = true\nsettle_time = 5\nlog_level = 'warn'\n\
                 [filter_scheduler]\nweight_classes = ['A', 'B']\nram_weight_multiplier = -1.0\n";
    let expected = load("a.toml", clean).unwrap();
    assert_eq!(expected.policy.filter_scheduler.weight_classes, ["A", "B"]);
    let json = r#"{"DEFAULT": {"debug": true, "settle_time": 5, "log_level": "warn"},
        "filter_scheduler": {"weight_classes": ["A", "B"], "ram_weight_multiplier": -1}}"#;
    let cases = [
        ("marked.toml", format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
        (
            "case.toml",
            clean.replace("DEFAULT", "default").replace("settle", "Settle").replace("warn", "WARNING"),
        ),
        ("quoted.toml", clean.replace("true", "'True'").replace('5', "' 5 '").replace("-1.0", "'-1'")),
        ("fraction.toml", clean.replace('5', "5.0")),
        ("commas.toml", clean.replace("['A', 'B']", "'A, B,'")),
        ("marked.JSON", format!("\u{feff}{json}")),
    ];
    for (name, text) in cases {
        assert_eq!(load(name, &text).map(values), Ok(values(expected.clone())), "{name}");
    }
}

#[test]
fn a_bad_file_is_refused_by_name_key_and_cure() {
    let cases = [
        (
            "[DEFAULT]\nsetle_time = 1",
            "unknown option `setle_time` in section [DEFAULT]; did you mean `settle_time`?",
        ),
        (
            "[DEFAULT]\nmax_attempts = 1",
            "`max_attempts` in section [DEFAULT]; it belongs in section [scheduler]",
        ),
        ("[DEFAULT]\nmax_atempts = 1", "did you mean `max_attempts` in section [scheduler]?"),
        ("debug = true", "unknown option `debug` outside any section; it belongs in section [DEFAULT]"),
        ("[filter_schedular]", "unknown section `filter_schedular`; did you mean `filter_scheduler`?"),
        ("scheduler = 3", "[scheduler] is a section"),
        ("[DEFAULT]\ndebug = true\nDEBUG = false", "DEFAULT.debug: is set twice"),
        ("[DEFAULT]\ndebug = 2", "DEFAULT.debug: expected true or false, found `2`"),
        ("[DEFAULT]\nsettle_time = 2.5", "DEFAULT.settle_time: expected a whole number, found `2.5`"),
        ("[DEFAULT]\nsettle_time = true", "DEFAULT.settle_time: expected a whole number, found `true`"),
        ("[DEFAULT]\nsettle_time = -1", "DEFAULT.settle_time: expected a whole number that is not negative"),
        (
            "[DEFAULT]\nsettle_time = 5000000000",
            "DEFAULT.settle_time: expected a number from 0 to 4294967295",
        ),
        ("[DEFAULT]\nsettle_time = 0", "DEFAULT.settle_time: must be at least 1, but is 0"),
        ("[DEFAULT]\nram_allocation_ratio = -0.5", "DEFAULT.ram_allocation_ratio: must be at least 0"),
        ("[DEFAULT]\nram_allocation_ratio = '1,5'", "expected a finite number such as 1.5, found `1,5`"),
        (
            "[filter_scheduler]\nram_weight_multiplier = nan",
            "filter_scheduler.ram_weight_multiplier: expected",
        ),
        ("[DEFAULT]\nscheduler_topic = '#'", "DEFAULT.scheduler_topic: must be 1 to 200 letters"),
        ("[DEFAULT]\nlog_level = 'inof'", "DEFAULT.log_level: unknown value `inof`; did you mean `info`?"),
        ("[[DEFAULT.report_units]]\nhots = []", "report_units[0]: unknown key `hots`; did you mean `hosts`?"),
        (
            "[[DEFAULT.report_units]]\ndisk = 'tons'",
            "[0].disk: unknown value `tons`; expected one of: bytes, mib",
        ),
        (
            "[filter_scheduler]\n\nhost_subset_size = 0",
            ":3: filter_scheduler.host_subset_size: must be at least 1",
        ),
        ("[DEFAULT]\nmax_instances_per_host = 0", "max_instances_per_host: must be at least 1"),
        ("[filter_scheduler]\nsoft_affinity_weight_multiplier = -1", "must be at least 0"),
        ("[DEFAULT]\nmy_cost_fn_weight = 2", "the only cost functions with a weight to set are"),
        ("[[aggregates]]\nhosts = ['a']", "aggregates[0].name: each aggregate needs a name"),
        ("aggregates = [{name = 'a'}, {name = 'a'}]", "aggregates[1].name: an earlier aggregate"),
        ("aggregates = [{name = 'a', hosts = ['h1 h2']}]", "expected the name of one host, found `h1 h2`"),
        ("[flavors.big]\nvcpus = 2", "flavors: `big` needs a memory_mb"),
        ("[flavors.big]\nmemory_mb = 1\nvcpu = 2", "did you mean `vcpus`?"),
        ("[topics.Compute]", "topics: the name `Compute` would match no `compute` host"),
        ("[topics.'']", "must be 1 to 200 letters"),
        ("[DEFAULT]\n\ndebug = = 1", "at line 3 column 9"),
    ];
    for (text, expected) in cases {
        let error = load("a.toml", text).err().unwrap_or_default();
        assert!(error.starts_with("a.toml:") && error.contains(expected), "{text:?} gave {error:?}");
    }
}

#[test]
fn deep_nesting_is_refused() {
    let nest = "[".repeat(100_000);
    assert!(load("a.toml", &format!("a = {nest}")).is_err());
    assert!(load("a.toml", &format!("{}a = 1", "a.".repeat(100_000))).is_err());
    assert!(load("a.json", &format!("{{\"a\": {nest}")).is_err());
}

#[test]
fn no_error_shows_a_password() {
    let cases = [
        ("a.toml", "[DEFAULT]\ntransport_url = URL"),
        ("a.toml", "[DEFAULT]\ntransport_url = \"URL"),
        ("a.toml", "[DEFAULT]\ntransport_url = 'URL:port'"),
        ("a.toml", "[DEFAULT]\ntransport_url = ['URL']"),
        ("a.toml", "[DEFAULT]\ntransport_url = 'URL'\ntransport_url = 'URL'"),
        ("a.toml", "[DEFAULT]\ntransport_uri = 'URL'"),
        ("a.toml", "[DEFAULT]\n'transport_url=URL' = 1"),
        ("a.toml", "[DEFAULT]\ndebug = 'URL'"),
        ("a.toml", "[DEFAULT]\nlog_level = 'URL'"),
        ("a.toml", "[DEFAULT]\nscheduler_topic = 'URL'"),
        ("a.json", r#"{"DEFAULT": {"transport_url": "URL",}}"#),
        ("a.json", r#""URL""#),
    ];
    for (name, text) in cases {
        let error = load(name, &text.replace("URL", "amqp://nova:hunter2@rabbit")).err().unwrap_or_default();
        assert!(error.starts_with(name) && !error.contains("hunter2"), "{text:?} gave {error:?}");
    }
}

#[test]
fn variables_name_an_option_with_one_underscore_or_two() {
    for name in ["ZONECAST_SCHEDULER__MAX_ATTEMPTS", "ZONECAST_SCHEDULER_MAX_ATTEMPTS"] {
        let settings = Settings::load(&variables(&[(name, "7"), ("ZONECAST_DEFAULT__DEBUG", "1")])).unwrap();
        assert_eq!(
            (settings.policy.scheduler.max_attempts, settings.logging.level()),
            (7, Level::Debug),
            "{name}"
        );
    }
}

#[test]
fn a_bad_variable_is_named() {
    let error = |pairs| Settings::load(&variables(pairs)).err().unwrap().to_string();
    assert_eq!(
        error(&[("ZONECAST_SERVICE_DOWN_TIME", "1m")]),
        "ZONECAST_SERVICE_DOWN_TIME: DEFAULT.service_down_time: expected a whole number, found `1m`"
    );
    assert_eq!(
        error(&[("ZONECAST_DEBUG", "1"), ("ZONECAST_DEFAULT_DEBUG", "0")]),
        "ZONECAST_DEFAULT_DEBUG: DEFAULT.debug: is also set by ZONECAST_DEBUG"
    );
}

#[test]
fn an_unknown_variable_is_only_a_warning() {
    let sources = variables(&[
        ("ZONECAST_PORT", "tcp://10.0.0.1:80"),
        ("ZONECAST_MAX_ATTEMPTS", "2"),
        ("ZONECAST_CONFIG", "a.toml"),
        ("ZONECAST_SETTLE_TIME", ""),
        ("HOME", "/"),
    ]);
    assert_eq!(
        Settings::load(&sources).unwrap().warnings,
        [
            "ZONECAST_PORT is ignored, as it names no option",
            "ZONECAST_MAX_ATTEMPTS is ignored, as it names no option; did you mean ZONECAST_SCHEDULER__MAX_ATTEMPTS?",
        ]
    );
}

#[test]
fn a_new_type_brings_its_options_with_it_and_free_form_keys_keep_their_case() {
    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    #[serde(default)]
    struct Fleet {
        racks: Vec<Rack>,
        rooms: BTreeMap<String, Rack>,
    }
    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    #[serde(default)]
    struct Rack {
        hosts: Vec<String>,
        labels: BTreeMap<String, String>,
    }
    let read = |text: &str| {
        with_file("a.toml", text, |path| {
            let (part, mut layers) = (Part::of_sections(), Layers::default());
            layers.overlay(file::read(
                &path,
                false,
                &Schema::new(part.values(&Fleet::default())),
                &mut Vec::new(),
            )?)?;
            layers.read::<Fleet>(part)
        })
    };
    let hosts: Vec<_> = (0..100_000).map(|number| format!("h{number}")).collect();
    let text =
        format!("[[Racks]]\nHosts = {hosts:?}\nlabels = {{ 'trait:A.b' = true, SSD = 1.0, ssd = ' 2' }}");
    let labels =
        [("trait:A.b", "true"), ("SSD", "1.0"), ("ssd", " 2")].map(|(k, v)| (k.into(), v.into())).into();
    assert!(read(&text).unwrap().racks == [Rack { hosts, labels }]);
    assert_eq!(
        read("[rooms.East]\nhost = 'a'").unwrap_err(),
        "a.toml:1: rooms.East: unknown key `host`; did you mean `hosts`?"
    );
}

#[test]
fn the_sample_file_shows_every_option_at_its_default() {
    let defaults = || Ok(values(Settings::load(&Sources::default()).unwrap()));
    assert_eq!(load("a.toml", SAMPLE).map(values), defaults());

    // Prose starts with `# ` or `##`, and an option that is commented out with a bare `#`.
    let uncommented: Vec<_> = SAMPLE
        .lines()
        .map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line))
        .collect();
    let settings = load("a.toml", &uncommented.join("\n")).unwrap();
    for key in schema().keys() {
        assert_ne!(settings.origins.of(&key.to_string()), &Origin::Default, "the sample lacks {key}");
    }
    assert_eq!(Ok(values(settings)), defaults());
}

#[test]
fn the_manuals_examples_load() {
    let examples = MANUAL.split("```").filter_map(|block| block.split_once('\n'));
    let examples: Vec<_> =
        examples.filter(|(language, _)| ["toml", "json", "ini"].contains(language)).collect();
    assert!(!examples.is_empty());
    for (language, text) in examples {
        let settings = load(&format!("a.{language}"), text).unwrap();
        settings.build_policy(&policy::Registry::default()).map(drop).unwrap();
    }
}
