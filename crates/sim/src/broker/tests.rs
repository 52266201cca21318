use std::time::Duration;

use super::*;
use zonecast_core::model::COMPUTE;
use zonecast_core::worker::RejectedQueue;

fn consumer(broker: &mut Broker) -> SessionId {
    let id = broker.connect();
    broker.apply(id, Command::Consume).unwrap();
    id
}

fn publish(id: u64, to: Destination, body: &'static str) -> Command {
    Command::Publish(Publication { id, to, body: body.into() })
}

fn inputs(broker: &mut Broker, id: SessionId, lane: Lane) -> Vec<Input> {
    std::iter::from_fn(|| broker.next_input(id, lane).unwrap()).collect()
}

/// The bodies delivered since last asked, with a `!` after each that was redelivered.
fn requests(broker: &mut Broker, id: SessionId) -> String {
    let show = |input| match input {
        Input::Request(delivery) => {
            format!("{}{}", delivery.body.escape_ascii(), if delivery.redelivered { "!" } else { "" })
        }
        other => panic!("{other:?} is no request"),
    };
    inputs(broker, id, Lane::Requests).into_iter().map(show).collect()
}

fn journal(broker: &mut Broker, id: SessionId) -> Vec<(u64, Origin)> {
    let show = |input| match input {
        Input::Journal(entry) => (entry.offset, entry.origin),
        other => panic!("{other:?} is no entry"),
    };
    inputs(broker, id, Lane::Journal).into_iter().map(show).collect()
}

#[test]
fn consumers_take_turns_up_to_their_prefetch() {
    let mut broker = Broker::new(2);
    let (first, second) = (consumer(&mut broker), consumer(&mut broker));
    ["a", "b", "c", "d", "e", "f"].into_iter().for_each(|body| broker.cast(body.into()));
    assert_eq!([requests(&mut broker, first), requests(&mut broker, second)], ["ac", "bd"]);

    broker.apply(first, Command::StopConsuming).unwrap();
    broker.apply(first, Command::Acknowledge(1)).unwrap();
    broker.apply(second, Command::Acknowledge(2)).unwrap();
    assert_eq!([requests(&mut broker, first), requests(&mut broker, second)], ["", "e"]);
}

#[test]
fn unacknowledged_requests_return_to_their_place_in_the_queue() {
    let mut broker = Broker::new(3);
    ["a", "b", "c", "d", "e"].into_iter().for_each(|body| broker.cast(body.into()));
    let first = consumer(&mut broker);
    broker.apply(first, Command::StopConsuming).unwrap();
    broker.apply(first, Command::Acknowledge(2)).unwrap();
    broker.disconnect(first);
    let second = consumer(&mut broker);
    assert_eq!(requests(&mut broker, second), "a!c!d");
}

#[test]
fn a_second_acknowledgement_ends_the_session() {
    let mut broker = Broker::new(2);
    ["a", "b"].into_iter().for_each(|body| broker.cast(body.into()));
    let (first, second) = (consumer(&mut broker), consumer(&mut broker));
    broker.apply(first, Command::Acknowledge(1)).unwrap();
    assert!(broker.apply(first, Command::Acknowledge(1)).is_err());
    assert!(broker.next_input(first, Lane::Requests).is_err());
    assert_eq!(requests(&mut broker, second), "b!");
}

#[test]
fn reports_and_records_share_one_order_that_can_be_read_from_any_offset() {
    let mut broker = Broker::new(1);
    let id = broker.connect();
    broker.report("report".into());
    broker.apply(id, publish(1, Destination::Journal, "record")).unwrap();
    broker.report("report".into());
    assert_eq!(journal(&mut broker, id), [], "nothing comes before it is asked for");

    let all = [(0, Origin::Fanout), (2, Origin::Worker), (4, Origin::Fanout)];
    for (from, skipped) in [(None, 0), (Some(2), 1), (Some(3), 2), (Some(99), 3)] {
        broker.apply(id, Command::ReadJournal { from }).unwrap();
        assert_eq!(journal(&mut broker, id), all[skipped..], "from {from:?}");
    }
    broker.report("report".into());
    assert_eq!(journal(&mut broker, id), [(6, Origin::Fanout)]);
}

#[test]
fn only_a_cast_to_a_host_without_a_queue_is_returned() {
    let host = |name: &str| Destination::Host { topic: COMPUTE.into(), host: name.into() };
    let cases = [
        (host("present"), false),
        (host("absent"), true),
        (Destination::Results, false),
        (Destination::Reply { queue: "absent".into() }, false),
    ];
    let mut broker = Broker::new(1);
    broker.declare(Mailbox::Host { topic: COMPUTE.into(), host: "present".into() });
    let session = broker.connect();
    for (to, expected) in cases {
        broker.apply(session, publish(7, to.clone(), "body")).unwrap();
        let confirms = inputs(&mut broker, session, Lane::Confirms);
        assert!(
            matches!(confirms[..], [Input::Confirmed { id: 7, returned }] if returned == expected),
            "{to:?}"
        );
    }
}

#[test]
fn each_publication_reaches_its_own_mailboxes() {
    let mut broker = Broker::new(1);
    let reply = Mailbox::Reply { queue: "caller".into() };
    let expected = [
        (Mailbox::Results { listener: 1 }, "result", None),
        (Mailbox::Results { listener: 2 }, "result", None),
        (reply, "reply", None),
        (Mailbox::Rejected, "junk", Some("not JSON".to_owned())),
    ];
    expected.iter().for_each(|(mailbox, ..)| broker.declare(mailbox.clone()));
    broker.cast("junk".into());
    let id = consumer(&mut broker);
    broker.apply(id, publish(1, Destination::Results, "result")).unwrap();
    broker.apply(id, publish(2, Destination::Reply { queue: "caller".into() }, "reply")).unwrap();
    let queue = RejectedQueue::Bounded;
    let rejected =
        Destination::Rejected { delivery: 1, cause: "not JSON".into(), is_forbidden: false, queue };
    broker.apply(id, publish(3, rejected, "junk")).unwrap();
    for (mailbox, body, cause) in expected {
        assert_eq!(*broker.mailbox(&mailbox).unwrap(), [Message { body: body.into(), cause }], "{mailbox:?}");
    }
}

/// A parent with the address `top`, and its child `east`.
fn family(prefetch: usize) -> (Broker, Broker) {
    let (mut parent, mut child) = (Broker::new(prefetch), Broker::new(prefetch));
    parent.attach(&"top".into(), &"east".into(), &mut child);
    (parent, child)
}

fn carry(from: &mut Broker, to: &mut Broker) {
    from.take_outgoing().into_iter().for_each(|(_, message)| to.receive(message));
}

fn question(child: &str) -> Destination {
    Destination::Question { child: child.into(), lifetime: Duration::from_secs(1) }
}

#[test]
fn a_full_hand_of_requests_holds_up_no_question_or_answer_and_a_crash_loses_only_questions() {
    let (mut parent, mut child) = family(1);
    let (asker, worker) = (consumer(&mut parent), consumer(&mut child));
    let order = || Destination::Child { name: "east".into() };
    for (to, body) in [(order(), "o"), (order(), "p"), (question("east"), "q"), (question("east"), "r")] {
        parent.apply(asker, publish(1, to, body)).unwrap();
    }
    assert_eq!(requests(&mut child, worker), "", "nothing crosses until it is carried");
    carry(&mut parent, &mut child);
    child.receive(LinkMessage { kind: LinkKind::Answer, body: "a".into() });
    assert_eq!(requests(&mut child, worker), "oqa");

    child.crash(0);
    let successor = consumer(&mut child);
    assert_eq!((requests(&mut child, successor), child.unfinished()), ("o!a!".to_owned(), 3));
}

#[test]
fn a_reply_reaches_only_the_session_that_asked() {
    let (mut parent, mut child) = family(1);
    let (other, asker, worker) = (consumer(&mut parent), consumer(&mut parent), consumer(&mut child));
    parent.apply(asker, publish(1, question("east"), "q")).unwrap();
    carry(&mut parent, &mut child);
    child.apply(worker, publish(1, Destination::Asker { delivery: 1 }, "r")).unwrap();
    carry(&mut child, &mut parent);
    assert!(matches!(&inputs(&mut parent, asker, Lane::Requests)[..], [Input::Reply(body)] if body == "r"));
    assert!(inputs(&mut parent, other, Lane::Requests).is_empty());
}

#[test]
fn nothing_for_an_unknown_zone_passes_for_sent() {
    let (mut parent, mut child) = family(1);
    let (above, below) = (parent.connect(), child.connect());
    parent.apply(above, publish(1, question("west"), "q")).unwrap();
    assert!(parent.apply(above, publish(2, Destination::Child { name: "west".into() }, "o")).is_err());
    assert_eq!(parent.take_outgoing(), []);

    for (address, expected) in [("top", false), ("stranger", true)] {
        child.apply(below, publish(1, Destination::Parent { address: address.into() }, "a")).unwrap();
        let confirms = inputs(&mut child, below, Lane::Confirms);
        assert!(matches!(confirms[..], [Input::Confirmed { returned, .. }] if returned == expected));
    }
}

#[test]
fn trimming_spares_what_any_session_has_yet_to_read() {
    let mut broker = Broker::new(1);
    let [quick, slow] = [(); 2].map(|()| broker.connect());
    for id in [quick, slow] {
        broker.apply(id, Command::ReadJournal { from: None }).unwrap();
    }
    (0..5).for_each(|_| broker.report("r".into()));
    journal(&mut broker, quick);
    broker.trim_read_entries(2);
    assert_eq!(journal(&mut broker, slow).len(), 5);
    broker.trim_read_entries(2);
    assert_eq!((broker.journal().len(), broker.is_connected(slow)), (2, true));
}
