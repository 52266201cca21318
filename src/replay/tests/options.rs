//! Haizea's config.

use super::{text_trace, try_load};
use crate::lease::{AdmissionPolicy, Backfilling, PreemptionPolicy};
use crate::replay::Options;
use crate::replay::options::{HONOURED, IGNORED};
use crate::replay::read::site::from_text;
use crate::replay::source::Source;

fn parse(text: &str) -> Options {
    Options::parse(&Source { path: "config".into(), text: text.into() }).unwrap()
}

#[test]
fn options_are_read_as_haizea_and_people_write_them() {
    let options = parse(
        "[general]\r\nloglevel: INFO\r\n[Scheduling]\r\nBackfilling: OFF ; for now\r\nsuspend_rate = \"50\"\r\n\
         policy-admission: no-ARs\r\npolicy-preemption: ar-preempts-be\r\nshutdown-time:\r\n[opennebula]\r\nport: 1",
    );
    let settings = options.scheduling().unwrap();
    assert_eq!((settings.backfilling, settings.suspend_rate), (Backfilling::Off, 50.0));
    assert_eq!(settings.policy_admission, AdmissionPolicy::NoReservations);
    assert_eq!(settings.policy_preemption, PreemptionPolicy::ArPreemptsEverything);
    assert_eq!(options.warnings, [""; 0]);
}

#[test]
fn an_unknown_option_is_a_warning_in_a_file_and_an_error_in_a_flag() {
    let mut options = parse("[scheduling]\nbackfiling: off");
    let problem = "unknown option `backfiling`; did you mean `backfilling`?";
    assert_eq!(options.warnings, [format!("config:2: {problem}")]);
    assert_eq!(
        options.set("--set", "backfiling", "off").unwrap_err().to_string(),
        format!("--set: {problem}")
    );
    assert!(options.set("--set", "clock", "real").unwrap_err().to_string().contains("has no effect"));
}

#[test]
fn a_bad_value_is_named_with_its_line() {
    let cases = [
        ("backfilling = agressive", "config:4: backfilling: unknown value `agressive`; did you mean"),
        ("suspend-rate = 0", "config:4: suspend-rate: it must be above 0"),
        ("min-rate = 5", "config: max-rate: it must be at least `min-rate`"),
        ("mode = opennebula", "config:4: mode: expected one of simulated"),
        ("resources = 4 CPU:100", "config:4: resources: every host needs `Memory`"),
        ("resources = 2000000", "config:4: resources: a site must have from 1 to 1000000 hosts"),
        ("resources = in-tracefile", "trace: it has no <site>"),
        ("stop-when = exact", "config:4: stop-when: `exact` needs"),
        ("injectionfile = absent.lwf", "absent.lwf: cannot be read"),
        ("[a:scheduling], backfilling = off", "config:5: this file holds several profiles"),
    ];
    for (options, expected) in cases {
        let error =
            try_load(&[("trace", &text_trace(&[[0, -1, 1, 1, 1]]))], options).err().unwrap_or_default();
        assert!(error.starts_with(expected), "{error}\nis not\n{expected}");
    }
}

#[test]
fn resources_are_separated_by_spaces_or_commas() {
    let site = |text| from_text(text).unwrap();
    let expected = site("3 CPU:100,CPU:100,Memory:2048");
    assert_eq!((expected[0].count, expected[0].amount("CPU"), expected[0].amount("Memory")), (3, 200, 2048));
    for text in [
        "3  CPU:100 CPU:100\tMemory:2048",
        "3 CPU: 100, CPU :100 ,Memory : 2048,",
        "3\nCPU:100 CPU:100\nMemory:2048",
    ] {
        assert_eq!(site(text), expected, "{text}");
    }
    for text in ["3 CPU:100 Memory:2 048", "3 CPU:100 Memory:2,048", "3 CPU: Memory:2048"] {
        assert!(from_text(text).is_err(), "{text}");
    }
}

#[test]
fn a_site_may_have_a_file_of_its_own() {
    let site = "<site><nodes><node-set numnodes='3'><res type='CPU' amount='1'/><res type='Memory' amount='1'/>\
                </node-set></nodes></site>";
    let files = [("trace", &*text_trace(&[[0, -1, 1, 1, 1]])), ("site.xml", site)];
    assert_eq!(try_load(&files, "resources = file:site.xml").unwrap().1.site[0].count, 3);
}

#[test]
fn the_manual_lists_every_option() {
    let manual = include_str!("../../../docs/simulating.md");
    let names = HONOURED.iter().map(String::as_str).chain(IGNORED.iter().map(|(name, _)| *name));
    let missing: Vec<_> = names.filter(|name| !manual.contains(&format!("`{name}`"))).collect();
    assert_eq!(missing, [""; 0]);
}
