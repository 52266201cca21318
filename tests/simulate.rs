//! `zonecast simulate`, as the manual shows it.

use std::process::Command;

use serde_json::Value;

/// The exit code, the output and the errors.
fn simulate(arguments: &str) -> (Option<i32>, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_zonecast"));
    command.env_clear().current_dir(env!("CARGO_MANIFEST_DIR"));
    let output = command.arg("simulate").args(arguments.split(' ')).output().unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn the_manual_shows_what_simulate_prints_and_draws() {
    let folder = tempfile::tempdir().unwrap();
    let chart = folder.path().join("chart.svg");
    let arguments = "--config examples/leases.conf --compare suspension=none,all";
    let (code, output, errors) = simulate(&format!("{arguments} --chart {}", chart.display()));
    assert_eq!((code, &*errors), (Some(0), ""));
    let shown = format!("{arguments} --chart docs/simulating.svg\n{output}```");
    assert!(include_str!("../docs/simulating.md").contains(&shown), "the manual lacks:\n{shown}");
    let is_current = std::fs::read_to_string(chart).unwrap() == include_str!("../docs/simulating.svg");
    assert!(is_current, "draw docs/simulating.svg again, with the manual's command");
}

#[test]
fn each_combination_has_a_line_of_json_and_rows_of_csv() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("leases.csv");
    let compared = "--compare backfilling=off --compare resources=4,8 --compare backfilling=aggressive";
    let flags = format!("--set override-memory=1024 {compared} --json --csv {}", path.display());
    let output = simulate(&format!("examples/leases.lwf {flags}")).1;
    let runs: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((runs.len(), runs[3]["name"].as_str()), (4, Some("backfilling=aggressive, resources=8")));
    assert!(runs[0]["summary"]["completed"].as_u64() < runs[1]["summary"]["completed"].as_u64());
    let csv = std::fs::read_to_string(path).unwrap();
    assert_eq!(csv.lines().count(), 1 + 4 * 12);
    assert!(csv.starts_with("run,id,type,state,user,vms,arrival,requested,start,end,"), "{csv}");
}

#[test]
fn a_users_name_is_no_formula_in_the_csv() {
    let folder = tempfile::tempdir().unwrap();
    let [trace, csv] = ["trace.lwf", "leases.csv"].map(|name| folder.path().join(name));
    let text = include_str!("../examples/leases.lwf").replace("<lease ", "<lease user='=1+1' ");
    std::fs::write(&trace, text).unwrap();
    simulate(&format!("{} --csv {}", trace.display(), csv.display()));
    assert_eq!(std::fs::read_to_string(csv).unwrap().matches(",'=1+1,").count(), 12);
}

#[test]
fn bad_input_exits_with_2_before_anything_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace.lwf").display().to_string();
    std::fs::write(&trace, "# two leases\n0 -1 60 60 1 1 1024 0 a.img 1\n0 -1 60\n").unwrap();
    let cases = [
        (format!("{trace} --hosts 2"), "trace.lwf:3: expected 10 fields"),
        (format!("{trace} --hosts 2 --csv {trace}"), "is an input, and would be overwritten"),
        (format!("{trace} --compare backfilling=off,of"), "--compare: backfilling: unknown value `of`"),
        (format!("{trace} --chart chart.png"), "must end in .svg or .html"),
    ];
    for (arguments, expected) in cases {
        let (code, output, errors) = simulate(&arguments);
        assert!(code == Some(2) && output.is_empty() && errors.contains(expected), "{code:?}: {errors}");
    }
}
