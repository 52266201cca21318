//! What holds for every command: exit codes, where settings come from, and closed pipes.

#[path = "cloud/zone_commands.rs"]
mod zone_commands;

use std::net::TcpListener;
use std::process::{Command, Output};

fn zonecast(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_zonecast"));
    command.args(arguments).env_clear();
    command
}

fn code_and_errors(command: &mut Command) -> (Option<i32>, String) {
    let Output { status, stderr, .. } = command.output().unwrap();
    (status.code(), String::from_utf8(stderr).unwrap())
}

#[test]
fn bad_usage_and_bad_settings_exit_with_2_and_name_their_source() {
    let file = tempfile::NamedTempFile::with_suffix(".toml").unwrap();
    std::fs::write(&file, "[filter_scheduler]\nweight_classes = ['RAMWeighr']").unwrap();
    let path = file.path().to_str().unwrap();
    let unknown_weigher = format!("{path}:2: filter_scheduler.weight_classes");
    // The settings are read first, so none of these gets as far as the missing hosts.
    let plan = |flags: &[&str]| zonecast(&[&["plan", "--hosts", "none", "none"], flags].concat());
    let cases = [
        (&mut zonecast(&["demo", "--workers", "0"]), "--workers"),
        (&mut zonecast(&["demo", "--url", "rabbit1"]), "--url: DEFAULT.transport_url"),
        (&mut plan(&["--config", "absent.toml"]), "absent.toml: cannot be read"),
        (&mut plan(&["--config", path]), &unknown_weigher),
        (&mut plan(&["--log-level", "loud"]), "--log-level: DEFAULT.log_level"),
    ];
    let assert_refused = |command: &mut Command, expected: &str| {
        let (code, errors) = code_and_errors(command);
        assert!(code == Some(2) && errors.contains(expected), "{command:?} gave {code:?}: {errors}");
    };
    cases.into_iter().for_each(|(command, expected)| assert_refused(command, expected));
    assert_refused(plan(&[]).env("ZONECAST_CONFIG", path), &unknown_weigher);
    assert_refused(plan(&[]).env("ZONECAST_SETTLE_TIME", "0"), "ZONECAST_SETTLE_TIME: DEFAULT.settle_time");
}

#[test]
fn the_demo_ignores_a_broker_named_in_the_environment() {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    broker.set_nonblocking(true).unwrap();
    let url = format!("amqp://{}", broker.local_addr().unwrap());
    let variables = [("ZONECAST_TRANSPORT_URL", url.as_str()), ("ZONECAST_CONFIG", "absent.toml")];
    assert_eq!(code_and_errors(zonecast(&["demo"]).envs(variables)), (Some(0), String::new()));
    assert!(broker.accept().is_err(), "the demo connected");
}

#[test]
fn no_command_waits_for_good_for_a_broker_that_is_gone_or_mute() {
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let gone = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    std::thread::scope(|scope| {
        for address in [gone, mute.local_addr().unwrap()] {
            for line in zone_commands::ZONE_COMMANDS {
                let mut command = zonecast(&line.split(' ').collect::<Vec<_>>());
                scope.spawn(move || {
                    let output = command.args(["--url", &format!("amqp://{address}")]).output().unwrap();
                    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
                    let code = if line.starts_with("doctor") { 5 } else { 1 };
                    assert_eq!(output.status.code(), Some(code), "{line}: {text}");
                    assert!(
                        text.contains(&format!("cannot reach the broker at {address}")),
                        "{line}: {text}"
                    );
                });
            }
        }
    });
}

#[test]
fn a_bad_request_is_refused_before_any_broker_is_asked() {
    let gone = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let cases = [
        ("boot web", "--flavor"),
        ("boot --flavor m1.smal", "did you mean `m1.small`?"),
        ("boot --memory 1G --count 10001", "between 1 and 10000"),
        ("boot --memory 1G --ssh-key absent.pub", "--ssh-key absent.pub"),
        ("boot --memory 1G --user-data /dev/zero", "over 65535 bytes"),
        ("explain request.json --vcpus 2", "cannot be used with"),
    ];
    for (line, expected) in cases {
        let mut command = zonecast(&line.split(' ').collect::<Vec<_>>());
        let (code, errors) = code_and_errors(command.args(["--url", &format!("amqp://{gone}")]));
        assert!(code == Some(2) && errors.contains(expected), "{line} gave {code:?}: {errors}");
    }
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = String::from_utf8(zonecast(&["completions", shell]).output().unwrap().stdout).unwrap();
        assert!(script.contains("doctor") && script.contains("min-count"), "{shell}");
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    for command in ["--help", "demo", "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(
            code_and_errors(zonecast(&command.split(' ').collect::<Vec<_>>()).stdout(writer)),
            (Some(0), String::new()),
            "{command}"
        );
    }
}

#[test]
fn config_shows_each_origin_hides_the_password_and_checks_the_policy() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    let config = |flags: &[&str]| {
        let mut command = zonecast(&[&["config", "-c", "nova.conf", "-c", "more.toml"], flags].concat());
        command.current_dir(&folder).env("ZONECAST_SETTLE_TIME", "9");
        command
    };
    let printed = |flags| String::from_utf8(config(flags).output().unwrap().stdout).unwrap();
    let hosts: Vec<_> = (0..1000).map(|number| format!("h{number}")).collect();
    write("nova.conf", "[DEFAULT]\ntransport_url = rabbit://nova:hunter2@mq\nmax_cores = 1");
    write("more.toml", &format!("[DEFAULT]\nmax_cores = 2\n[[aggregates]]\nname = 'a'\nhosts = {hosts:?}"));

    let json: serde_json::Value = serde_json::from_str(&printed(&["--json", "--all", "--log-json"])).unwrap();
    for (key, value, origin) in [
        ("DEFAULT.transport_url", "\"rabbit://nova:***@mq\"", "nova.conf:2"),
        ("DEFAULT.max_cores", "2", "more.toml:2"),
        ("DEFAULT.settle_time", "9", "ZONECAST_SETTLE_TIME"),
        ("DEFAULT.use_json", "true", "--log-json"),
        ("scheduler.max_attempts", "3", "default"),
    ] {
        assert_eq!((&*json[key]["value"].to_string(), json[key]["origin"].as_str()), (value, Some(origin)));
    }
    assert_eq!(json["aggregates"]["value"][0]["hosts"][999], "h999");
    let text = printed(&[]);
    assert!(
        text.contains("and 980 more") && !text.contains("hunter2") && !text.contains("max_attempts"),
        "{text}"
    );

    write("nova.conf", "[filter_scheduler]\nenabled_filters = nova.scheduler.filters.ComputeFiltr");
    let (code, errors) = code_and_errors(&mut config(&[]));
    assert_eq!(code, Some(2));
    assert!(
        errors.contains("nova.conf:2: filter_scheduler.enabled_filters")
            && errors.contains("is ComputeFilter")
    );
}

#[test]
fn plan_takes_a_heartbeat_among_the_requests_for_no_request() {
    let folder = tempfile::tempdir().unwrap();
    let report = r#"{"method":"update_service_capabilities","args":{"host":"h1","capabilities":{"memory_mb":4096,"sequence":1}}}"#;
    let requests = r#"{"method":"service_unchanged","args":{"host":"h1","sequence":2,"since":1}}
{"method":"run_instance","args":{"request_spec":{"instance_type":{"memory_mb":512},"instance_uuids":["a"]}}}"#;
    std::fs::write(folder.path().join("hosts"), report).unwrap();
    std::fs::write(folder.path().join("requests"), requests).unwrap();

    let mut plan = Command::new(env!("CARGO_BIN_EXE_zonecast"));
    let output =
        plan.current_dir(&folder).args(["plan", "--json", "--hosts", "hosts", "requests"]).output().unwrap();

    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.lines().count() == 1 && printed.contains("h1"), "{output:?}");
}
