//! Links between zones on a real RabbitMQ, with sessions driven by hand.

use std::{env, future::poll_fn, process};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};

use super::*;
use crate::bus::{Client, Link, Session, TransportUrl};
use crate::worker::{Command, Delivery, Destination, Input, Publication};

const TIMEOUT: Duration = Duration::from_secs(90);

fn ctl(arguments: &[&str]) -> String {
    let folder = env::var("TEST_BROKER_DIR").expect("run this through tests/run");
    let mut command = process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker"));
    let output = command.args(["ctl", &folder, "--silent"]).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn broker_address() -> String {
    env::var("TEST_BROKER_URL").unwrap().split(['@', '/']).nth_back(1).unwrap().to_owned()
}

fn new_virtual_host() -> String {
    let name = format!("links-{:x}", fastrand::u64(..));
    ctl(&["add_vhost", &name]);
    ctl(&["set_permissions", "-p", &name, "guest", ".*", ".*", ".*"]);
    name
}

fn url(address: &str, virtual_host: &str) -> TransportUrl {
    format!("amqp://{address}/{virtual_host}").parse().unwrap()
}

fn zone(virtual_host: &str, topic: &str, children: &[(&str, Option<&TransportUrl>)]) -> AmqpBus {
    let transport_url = url(&broker_address(), virtual_host);
    let settings = Settings { transport_url, scheduler_topic: topic.to_owned(), ..Settings::default() };
    let rabbit = RabbitSettings { rabbit_qos_prefetch_count: 2, ..RabbitSettings::default() };
    let link = |&(name, far): &(&str, Option<&TransportUrl>)| Link {
        name: name.into(),
        names: Names::new("nova", name),
        far: far.cloned(),
    };
    let links = Links { address: "up".into(), children: children.iter().map(link).collect() };
    AmqpBus::new(&settings, &rabbit).unwrap().with_links(&links).unwrap()
}

/// A consuming session, and the inputs that came while another was awaited.
struct Hand {
    session: AmqpSession,
    early: Vec<Input>,
}

impl Hand {
    async fn on(bus: &AmqpBus) -> Self {
        let mut session = bus.session().await.unwrap();
        session.submit(vec![Command::Consume]);
        Self { session, early: Vec::new() }
    }

    async fn first<T>(&mut self, pick: impl Fn(&Input) -> Option<T>) -> Result<T, Error> {
        loop {
            if let Some(at) = self.early.iter().position(|input| pick(input).is_some()) {
                return Ok(pick(&self.early.remove(at)).unwrap());
            }
            let input = poll_fn(|context| self.session.poll_input(context));
            self.early.push(timeout(TIMEOUT, input).await.expect("an event")?);
        }
    }

    /// Whether it was returned.
    async fn send(&mut self, to: Destination, body: &str) -> Result<bool, Error> {
        self.session.submit(vec![Command::Publish(Publication { id: 1, to, body: body.to_owned().into() })]);
        self.first(|input| if let Input::Confirmed { returned, .. } = input { Some(*returned) } else { None })
            .await
    }

    async fn hold(&mut self, body: &str) -> Delivery {
        let pick = |input: &Input| match input {
            Input::Request(delivery) if delivery.body == body => Some(delivery.clone()),
            _ => None,
        };
        self.first(pick).await.unwrap()
    }

    async fn take(&mut self, body: &str) {
        let Delivery { tag, .. } = self.hold(body).await;
        self.session.submit(vec![Command::Acknowledge(tag)]);
    }

    async fn converse(&mut self, name: &str, child: &mut Self) {
        self.send(question(name, TIMEOUT), "question").await.unwrap();
        let delivery = child.hold("question").await.tag;
        child.send(Destination::Asker { delivery }, "reply").await.unwrap();
        child.session.submit(vec![Command::Acknowledge(delivery)]);
        self.first(|input| matches!(input, Input::Reply(body) if body == "reply").then_some(()))
            .await
            .unwrap();
    }
}

fn order(child: &str) -> Destination {
    Destination::Child { name: child.into() }
}

fn question(child: &str, lifetime: Duration) -> Destination {
    Destination::Question { child: child.into(), lifetime }
}

fn answer(address: &str) -> Destination {
    Destination::Parent { address: address.into() }
}

async fn delete(bus: &AmqpBus) {
    bus.visitor().await.unwrap().delete_zone(&[]).await.unwrap();
}

/// Forwards connections to the broker. Aborting it hangs up on them all.
fn forward(listener: &Arc<TcpListener>) -> JoinHandle<()> {
    let listener = listener.clone();
    tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut near, _)) = listener.accept().await {
            connections.spawn(async move {
                copy_bidirectional(&mut near, &mut TcpStream::connect(broker_address()).await?).await
            });
        }
    })
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a broker"]
async fn a_renewed_prefetch_lets_in_more_and_keeps_what_is_in_hand() {
    for (amqp_auto_delete, amqp_durable_queues) in [(true, false), (false, true)] {
        let home = new_virtual_host();
        let settings = Settings { transport_url: url(&broker_address(), &home), ..Settings::default() };
        let rabbit = RabbitSettings {
            rabbit_qos_prefetch_count: 2,
            amqp_auto_delete,
            amqp_durable_queues,
            ..RabbitSettings::default()
        };
        let bus = AmqpBus::new(&settings, &rabbit).unwrap();
        let mut hand = Hand::on(&bus).await;
        let client = bus.client().await.unwrap();
        for number in 0..7 {
            client.cast(number.to_string().into()).await.unwrap();
        }
        let mut held = Vec::new();
        for pair in [["0", "1"], ["2", "3"], ["4", "5"]] {
            for body in pair {
                held.push(hand.hold(body).await);
            }
            hand.send(Destination::Results, "a round trip").await.unwrap();
            assert!(hand.early.is_empty(), "{:?}", hand.early);
            hand.session.submit(vec![Command::RenewPrefetch]);
            assert!(hand.session.is_consuming());
        }
        held.push(hand.hold("6").await);
        assert!(held.iter().all(|delivery| !delivery.redelivered));
        hand.session.submit(held.iter().map(|delivery| Command::Acknowledge(delivery.tag)).collect());
        client.cast("last".into()).await.unwrap();
        hand.take("last").await;
        assert!(hand.early.is_empty(), "{:?}", hand.early);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a broker"]
async fn a_child_on_the_same_broker_misses_nothing_but_stale_questions() {
    let home = new_virtual_host();
    let (top, east) = (zone(&home, "top", &[("east", None)]), zone(&home, "east", &[]));
    let mut parent = Hand::on(&top).await;
    parent.send(question("east", Duration::from_millis(1)), "stale").await.unwrap();
    for body in ["1", "2", "3"] {
        assert_eq!(parent.send(order("east"), body).await, Ok(false));
    }
    let listing = ctl(&["list_queues", "-p", &home, "name", "arguments"]);
    assert!(listing.contains("east.rejected") && !listing.contains("east.journal"), "{listing}");

    // With its hand full of orders, it still hears questions.
    let mut child = Hand::on(&east).await;
    child.hold("1").await;
    child.hold("2").await;
    parent.converse("east", &mut child).await;
    assert!(child.early.is_empty(), "{:?}", child.early);
    for (address, is_returned) in [("up", false), ("stranger", true), ("", true), (&"x".repeat(300), true)] {
        assert_eq!(child.send(answer(address), "answer").await, Ok(is_returned), "{address}");
    }
    let forged = Destination::Host { topic: "east_answers".into(), host: "up".into() };
    assert_eq!(child.send(forged, "forged").await, Ok(true));
    parent.hold("answer").await;

    assert_eq!(parent.send(question("west", TIMEOUT), "dropped").await, Ok(false));
    assert_eq!(parent.send(order("west"), "unsent").await, Err(Error::no_child("west")));
    parent.session.close().await;

    let mut parent = Hand::on(&top).await;
    child.session.close().await;
    delete(&east).await;
    // The redeclarer may have restored the queue already. Then the order must be in it.
    if parent.send(order("east"), "unroutable").await.is_ok() {
        Hand::on(&east).await.hold("unroutable").await;
    }
    parent.session.close().await;

    top.relinker(&Links::default()).unwrap()();
    assert!(Hand::on(&top).await.hold("answer").await.redelivered, "answers outlast the children");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a broker"]
async fn orders_and_answers_wait_for_a_far_broker_that_is_frozen_or_gone() {
    let (home, abroad) = (new_virtual_host(), new_virtual_host());
    // Until it forwards, it lets connections in and says nothing.
    let listener = Arc::new(TcpListener::bind("127.0.0.1:0").await.unwrap());
    let far = url(&listener.local_addr().unwrap().to_string(), &abroad);
    let top = zone(&home, "top", &[("east", Some(&far)), ("west", Some(&far))]);
    let mut parent = Hand::on(&top).await;
    let orders: Vec<_> = (0..300).map(|number| number.to_string()).collect();
    for body in &orders {
        assert_eq!(parent.send(order("east"), body).await, Ok(false));
    }
    parent.send(question("east", Duration::ZERO), "stale").await.unwrap();

    let proxy = forward(&listener);
    let (east, west) = (zone(&abroad, "east", &[]), zone(&abroad, "west", &[]));
    let (mut child, mut sibling) = (Hand::on(&east).await, Hand::on(&west).await);
    for body in &orders {
        child.take(body).await;
    }
    assert_eq!(child.send(answer("up"), "first").await, Ok(false));
    parent.take("first").await;
    parent.converse("east", &mut child).await;
    parent.converse("west", &mut sibling).await;
    assert!(child.early.is_empty(), "{:?}", child.early);
    let connections = ctl(&["list_connections", "vhost", "client_properties"]);
    let is_link = |line: &&str| line.contains(&abroad) && line.contains("zonecast parent");
    assert_eq!(connections.lines().filter(is_link).count(), 2, "{connections}");

    proxy.abort();
    proxy.await.unwrap_err();
    assert_eq!(parent.send(order("east"), "late").await, Ok(false));
    assert_eq!(child.send(answer("up"), "second").await, Ok(false));
    let _proxy = forward(&listener);
    child.take("late").await;
    parent.take("second").await;
    parent.converse("east", &mut child).await;

    // An order that finds no queue stays in the outbox until the link has declared one.
    sibling.session.close().await;
    delete(&west).await;
    assert_eq!(parent.send(order("west"), "kept").await, Ok(false));
    while west.visitor().await.is_err() {
        sleep(Duration::from_millis(50)).await;
    }
    Hand::on(&west).await.take("kept").await;

    parent.session.close().await;
    child.session.close().await;
    for bus in [&top, &east, &west] {
        delete(bus).await;
    }
    for virtual_host in [home, abroad] {
        assert_eq!(ctl(&["list_queues", "-p", &virtual_host, "name"]).trim(), "");
    }
}
