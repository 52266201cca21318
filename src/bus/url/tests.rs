use super::*;

fn parse(text: &str) -> TransportUrl {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[test]
fn the_virtual_host_is_read_as_each_form_writes_it() {
    let cases = [
        ("amqp://mq", "/"),
        ("amqp://mq/", "/"),
        ("amqp://mq/%2f", "/"),
        ("amqp://mq/cell1", "cell1"),
        ("rabbit://mq:5672/", "/"),
        ("rabbit://mq//", "/"),
        ("rabbit://mq//nova", "/nova"),
        (" RABBIT://a,b/cell%201\r\n", "cell 1"),
    ];
    for (text, expected) in cases {
        assert_eq!(parse(text).virtual_host(), expected, "{text}");
    }
}

#[test]
fn each_host_has_its_own_account_and_port() {
    let url = parse("rabbit://nova:p%2Fa:s@s@mq-1:5673, other:x@[::1]/");
    let nodes: Vec<_> =
        url.nodes().iter().map(|node| (&*node.user, &*node.password, &*node.host, node.port)).collect();
    assert_eq!(nodes, [("nova", "p/a:s@s", "mq-1", Some(5673)), ("other", "x", "[::1]", None)]);
}

#[test]
fn a_malformed_url_gets_its_cause() {
    let cases = [
        ("mq:5672", UrlError::Scheme),
        ("kafka://mq", UrlError::Scheme),
        ("amqp://", UrlError::Host),
        ("amqp://a,,b", UrlError::Host),
        ("amqp://[mq]", UrlError::Host),
        ("amqp://mq:0", UrlError::Port),
        ("amqp://nova:secret", UrlError::Port),
        ("amqp://nova:12/34@mq", UrlError::StrayAt),
        ("amqp://nova:se?cret@mq", UrlError::StrayAt),
        ("amqp://nova:12,34@mq", UrlError::SomeAccounts),
        ("amqp://nova:%ff@mq", UrlError::Escape),
        ("amqp://mq/?heartbeat=5", UrlError::Query),
        (&format!("amqp://mq/{}", "v".repeat(256)), UrlError::VirtualHost),
    ];
    for (text, expected) in cases {
        assert_eq!(text.parse::<TransportUrl>(), Err(expected), "{text}");
    }
}

#[test]
fn printing_hides_the_password_and_serializing_keeps_it() {
    let url = parse("rabbit://nova:hunter2@a:1,nova:hunter2@b/cell");
    for printed in [format!("{url}"), format!("{url:?}")] {
        assert_eq!(printed, "rabbit://nova:***@a:1,nova:***@b/cell");
    }
    assert_eq!(serde_json::from_value::<TransportUrl>(serde_json::to_value(&url).unwrap()).unwrap(), url);
}
