//! Secrets reach the host that builds, and no log, result, reply, error, record or snapshot.

use std::io::Read;

use lapin::message::Delivery;
use lz4_flex::frame::FrameDecoder;
use serde_json::{Value, json};

use crate::harness::{
    Caller, Message, SLOT_MB, Zone, assert_mentions, boot, broker, json_properties, report, unique_id,
    zonecast,
};

/// Every secret starts with this, and ends with the name of its field.
const MARK: &str = "s3cr3t";

fn secret(field: &str) -> String {
    format!("{MARK}-{field}")
}

fn record(instance: &str) -> Value {
    json!({
        "uuid": instance,
        "user_data": secret("user_data"),
        "key_data": secret("key_data"),
        "metadata": {secret("metadata-key"): secret("metadata-value")},
    })
}

fn with_context(message: Message) -> Message {
    message
        .with("_context_auth_token", secret("token"))
        .with("_context_service_catalog", json!([{"endpoints": [{"url": secret("catalog")}]}]))
}

fn planted(instance: &str) -> Message {
    let request = with_context(boot(&[instance]))
        .with("version", "2.0")
        .with("args.admin_password", secret("admin_password"))
        .with("args.injected_files", json!([[secret("path"), secret("file")]]))
        .with("args.instance", record(instance))
        .spec("instance_properties", record(instance));
    let repeated = request.0["args"]["request_spec"].clone();
    request.with("args.filter_properties.request_spec", repeated)
}

fn text(delivery: &Delivery) -> String {
    format!("{} {:?}", String::from_utf8_lossy(&delivery.data), delivery.properties)
}

#[track_caller]
fn assert_clean(place: &str, text: &str, sign_of_life: &str) {
    assert!(text.contains(sign_of_life), "no {sign_of_life:?} in {place}: {text}");
    let leaks: Vec<_> = text.lines().filter(|line| line.contains(MARK)).collect();
    assert!(leaks.is_empty(), "a secret in {place}: {leaks:?}");
}

fn url(user: &str, password: &str) -> String {
    format!("amqp://{user}:{password}@{}/%2f", broker::address())
}

/// Sends what must be answered, and checks the casts. Returns the results and the replies.
fn serve_requests(zone: &Zone) -> String {
    let retry = json!({"num_attempts": 1, "hosts": [["h1", "h1"]], "exc": [secret("exc")]});
    let larger = json!({"memory_mb": SLOT_MB, "root_gb": 20});
    let requests = [
        // request, whether it is cast
        (planted("good"), true),
        (planted("refused").flavor("memory_mb", 99 * SLOT_MB), false),
        (planted("good").with("args.filter_properties.retry", retry), true),
        (planted("good").with("method", "start_instance").with("args.topic", "compute"), true),
        (planted("good").with("method", "prep_resize").with("args.instance_type", larger), true),
        (planted("unknown").with("method", "live_migration"), false),
    ];
    let queue = format!("reply_{}", unique_id());
    let (mut replies, mut answers) = (zone.client.inbox(&queue), String::new());
    for (number, (request, is_cast)) in requests.into_iter().enumerate() {
        let call = request.with("_msg_id", &*queue).with("_timeout", Value::Null);
        zone.cast([&if number % 2 == 0 { call.enveloped() } else { call }]);
        if is_cast {
            let cast = text(&zone.observed());
            let fields =
                ["token", "catalog", "user_data", "key_data", "metadata-value", "admin_password", "file"];
            // A resize takes neither a password nor files.
            let forwarded = if cast.contains("prep_resize") { &fields[..5] } else { &fields };
            forwarded.iter().for_each(|field| assert_mentions(&cast, &[&secret(field)]));
        }
        let result = text(&zone.observed());
        assert_mentions(&result, &["schedule_result"]);
        answers += &(result + &text(&replies.receive()));
    }
    for method in ["select_hosts", "explain"] {
        let reply = zone.call(planted("asked").with("method", method).with("_context_is_admin", true));
        answers += &reply.unwrap().to_string();
    }
    answers
}

/// Sends what cannot be read. Returns the causes and the failures.
fn reject_requests(zone: &Zone) -> String {
    let queue = format!("reply_{}", unique_id());
    let (mut replies, mut errors) = (zone.client.inbox(&queue), String::new());
    let unreadable = [
        planted("vm").spec("blob", secret("blob")),
        planted("vm").flavor("memory_mb", secret("misplaced")),
        planted("vm").spec("instance_properties", record("vm").to_string()),
        planted("vm").with("args.filter_properties.retry", secret("exc")),
        planted("vm").with("args", planted("vm").0["args"].to_string()),
        planted("vm").with("method", "make_coffee"),
    ];
    for request in unreadable {
        for caller in [Caller::Nova2013, Caller::Oslo] {
            let whole = request.clone().called_by(caller, &queue).bytes();
            for body in [&whole[..], &whole[..whole.len() - 9]] {
                zone.client.publish(&zone.exchange, &zone.topic, body, json_properties());
                errors += &zone.rejected().1;
            }
        }
    }
    errors + &replies.drain().iter().map(text).collect::<String>()
}

fn unpacked(snapshot: &Delivery) -> String {
    let mut json = String::new();
    if let Some(end) = snapshot.data.iter().position(|&byte| byte == b'\n') {
        FrameDecoder::new(&snapshot.data[end + 1..]).read_to_string(&mut json).unwrap();
    }
    json
}

#[test]
fn secrets_go_into_casts_and_nowhere_else() {
    let (user, password) = (unique_id(), secret("broker"));
    broker::ctl(&["add_user", &user, &password]);
    broker::ctl(&["set_permissions", &user, ".*", ".*", ".*"]);
    for use_json in [false, true] {
        let zone =
            Zone::with_settings(&format!("log_level = 'trace'\nuse_json = {use_json}\nsnapshot_entries = 1"));
        let mut worker = zone.ready(zone.spawn_worker(&url(&user, &password)));
        zone.report([report("h1", 4), report("h2", 3)].map(with_context));
        zone.fan_out([with_context(report("h1", 4)).capability("memory_mb", -1).enveloped().bytes()]);

        assert_clean("results and replies", &serve_requests(&zone), "NoValidHost");
        assert_clean("errors", &reject_requests(&zone), "InvalidBlob");

        let snapshots = crate::harness::wait_for("a snapshot with a claim", || {
            let all: String =
                zone.client.read_stream(&zone.name(".snapshots")).iter().map(unpacked).collect();
            all.contains("good").then_some(all)
        });
        assert_clean("snapshots", &snapshots, "h2");
        worker.terminate();
        assert_clean("the log", &worker.log(), "ignored a bad report");
        // Reports lie in the journal as their nodes sent them.
        let journal = zone.client.read_stream(&zone.name(".journal"));
        let records = journal.iter().filter(|entry| entry.exchange.as_str() != zone.name("_fanout"));
        assert_clean("records", &records.map(text).collect::<String>(), "decide");
    }
}

#[test]
fn no_command_shows_the_password_of_a_url() {
    let (good, password) = (url("nobody", &secret("broker")), secret("broker"));
    let cases = [
        // command, URL, what it says
        ("config --all", good.clone(), "nobody"),
        ("config --json", good.clone(), "nobody"),
        ("worker --log-level trace", good.clone(), "refused the login"),
        ("explain --memory 1G", good.clone(), "refused the login"),
        ("worker --help", good.clone(), "--url"),
        ("worker", good.replace("amqp:", "http:"), "transport_url"),
        ("worker", format!("amqp://nobody:{password}"), "transport_url"),
        ("worker", url("nobody", &format!("{password}/{password},{password}")), "transport_url"),
    ];
    for (command, url, expected) in cases {
        let mut process = zonecast();
        process.args(command.split(' ')).env("ZONECAST_TRANSPORT_URL", url);
        let output = process.output().unwrap();
        assert_clean(command, &String::from_utf8([output.stdout, output.stderr].concat()).unwrap(), expected);
    }
}
