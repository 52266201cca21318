use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

use super::*;
use crate::worker::{Destination, Publication};

fn publish(id: u64, to: Destination, body: &'static str) -> Command {
    Command::Publish(Publication { id, to, body: body.into() })
}

#[tokio::test]
async fn waiting_tasks_are_woken_and_a_dropped_session_gives_its_requests_back() {
    async fn next_input(session: &mut MemorySession) -> Input {
        std::future::poll_fn(|context| session.poll_input(context)).await.unwrap()
    }
    let bus = MemoryBus::new("scheduler");
    let node = tokio::spawn(bus.inbox(host_mailbox("h1")).collect::<Vec<_>>());
    let (mut first, mut second) = (bus.session().await.unwrap(), bus.session().await.unwrap());
    first.submit(vec![Command::Consume]);
    second.submit(vec![Command::Consume]);
    bus.cast("request".into()).await.unwrap();
    let successor = tokio::spawn(async move { next_input(&mut second).await });
    tokio::task::yield_now().await;

    first.submit(vec![publish(1, Destination::Host { topic: COMPUTE.into(), host: "h1".into() }, "cast")]);
    drop(first);
    assert!(matches!(successor.await.unwrap(), Input::Request(delivery) if delivery.redelivered));
    tokio::task::yield_now().await;
    bus.delete_zone(&["h1".to_owned()]).await.unwrap();
    assert_eq!(node.await.unwrap(), ["cast"]);
}

#[tokio::test]
async fn an_order_wakes_its_own_zone_and_no_other() {
    let [parent, east, west] = ["top", "east", "west"].map(MemoryBus::new);
    let mut sessions = Vec::new();
    for child in [&east, &west] {
        parent.attach(&"top".into(), &child.topic().into(), child);
        let mut session = child.session().await.unwrap();
        session.submit(vec![Command::Consume]);
        assert!(session.poll_input(&mut Context::from_waker(Waker::noop())).is_pending());
        sessions.push(session);
    }
    let order = publish(1, Destination::Child { name: "east".into() }, "o");
    parent.session().await.unwrap().submit(vec![order]);

    assert_eq!([&east, &west].map(|zone| zone.lock().waiting.len()), [0, 1]);
    let input = std::future::poll_fn(|context| sessions[0].poll_input(context)).await;
    assert!(matches!(input, Ok(Input::Request(delivery)) if delivery.body == "o"));
}

#[test]
fn a_host_is_woken_by_its_own_mailbox_alone() {
    struct Flag(AtomicBool);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let bus = MemoryBus::new("scheduler");
    let mut hosts = Vec::new();
    for host in ["cast-to", "deleted", "idle"] {
        let (mut inbox, flag) = (bus.inbox(host_mailbox(host)), Arc::new(Flag(false.into())));
        assert!(inbox.poll_next_unpin(&mut Context::from_waker(&flag.clone().into())).is_pending());
        hosts.push((inbox, flag));
    }
    bus.change(|broker| {
        broker.route(Destination::Host { topic: COMPUTE.into(), host: "cast-to".into() }, "c".into())
    });
    bus.change(|broker| broker.delete(&host_mailbox("deleted")));
    let woken: Vec<_> = hosts.iter().map(|(_, flag)| flag.0.load(Ordering::Relaxed)).collect();
    assert_eq!(woken, [true, true, false]);
}
