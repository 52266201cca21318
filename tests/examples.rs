//! The examples run, and the manual shows them as they are.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

const MANUAL: &str = include_str!("../docs/placement.md");
const ZONECAST: &str = env!("CARGO_BIN_EXE_zonecast");

/// Runs `plan` on the example fleet. Returns the exit code and the output.
fn plan(program: impl AsRef<Path>, arguments: &str) -> (Option<i32>, String) {
    let mut command = Command::new(program.as_ref());
    command.env_clear().current_dir(env!("CARGO_MANIFEST_DIR"));
    command.args(["plan", "--hosts", "examples/hosts.jsonl"]).args(arguments.split(' '));
    let output = command.output().expect("it has been built; for an example, run `cargo build --examples`");
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn the_manual_shows_what_plan_prints() {
    for (arguments, expected) in [("examples/web.json --host kvm-06", 0), ("examples/gpu.json", 3)] {
        let (code, output) = plan(ZONECAST, arguments);
        assert_eq!(code, Some(expected));
        let shown = format!("examples/hosts.jsonl {arguments}\n{}\n```", output.trim_end());
        assert!(MANUAL.contains(&shown), "the manual lacks:\n{shown}");
    }
}

#[test]
fn json_has_an_explanation_only_on_request() {
    for (flags, expected) in [("--json", false), ("--json --explain", true), ("--json --host kvm-01", true)] {
        let line: Value =
            serde_json::from_str(&plan(ZONECAST, &format!("examples/gpu.json {flags}")).1).unwrap();
        assert_eq!(line.get("explanation").is_some(), expected, "{flags}");
    }
}

#[test]
fn the_manual_shows_the_custom_rules_that_are_compiled() {
    assert!(MANUAL.contains(include_str!("../examples/custom_rules.rs")));
}

#[test]
fn custom_rules_filter_and_weigh() {
    let program = Path::new(ZONECAST).with_file_name("examples").join("custom_rules");
    let (code, output) =
        plan(program, "--config examples/custom_rules.toml examples/web.json --json --explain");
    assert_eq!(code, Some(0));
    let search = &serde_json::from_str::<Value>(&output).unwrap()["explanation"]["search"];
    let find = |list: &Value, key, name| {
        list.as_array().unwrap().iter().find(|item| item[key] == name).unwrap().clone()
    };
    assert_eq!(find(&search["funnel"], "rule", "AvoidRackFilter")["removed"], 2);
    let parts = find(&search["best"], "host", "kvm-03")["parts"].take();
    assert_eq!(find(&parts, "weigher", "PowerWeigher")["raw"], 380.0);
    // kvm-01 and kvm-03 are the candidates of their rack.
    assert_eq!(find(&parts, "weigher", "RoomyRackWeigher")["raw"], (24.0 + 80.0) * 1024.0);
}
