//! Orders and answers that quarantine rejects, and that an operator then sends again.

use zonecast_core::wire::ZoneMessage;

use super::*;

const TWO: [Plot; 3] = [("root", "", &[]), ("east", "root", &[8192]), ("west", "root", &[4096])];

impl Tree {
    /// Has a zone's workers die with what they hold, until it is rejected. Nothing that they send
    /// arrives but their records, and of those the decisions and answers only if `is_begun`.
    fn crash_until_rejected(&mut self, name: &str, is_begun: bool) -> Bytes {
        for _ in 0..10 {
            self.boot(name);
            let (now, Zone { broker, worker, .. }) = (self.now, self.zone(name));
            let (worker, session) = worker.as_mut().unwrap();
            'life: for _ in 0..100 {
                for lane in Lane::ALL {
                    while let Some(input) = broker.next_input(*session, lane).unwrap() {
                        worker.handle(input, now);
                    }
                }
                for command in worker.advance(now) {
                    if let Command::Publish(Publication { to, body, .. }) = &command {
                        let is_work = |op| str::from_utf8(body).unwrap().contains(op);
                        let is_fatal = match to {
                            Destination::Journal => {
                                !is_begun && (is_work("\"decide\"") || is_work("\"answered\""))
                            }
                            _ => matches!(to, Destination::Host { .. } | Destination::Results),
                        };
                        if is_fatal {
                            break 'life;
                        }
                    }
                    broker.apply(*session, command).unwrap();
                }
            }
            if let Some(message) = broker.mailbox(&Mailbox::Rejected).unwrap().pop_front() {
                return message.body;
            }
            self.kill(name);
        }
        panic!("{name} rejects nothing");
    }
}

#[test]
fn a_rejected_order_or_answer_goes_to_no_other_zone_and_is_finished_once_it_is_sent_again() {
    for (zone, is_begun) in [("east", false), ("east", true), ("root", false), ("root", true)] {
        let mut tree = Tree::new(&TWO);
        tree.serve_up_to("east", &run_instance(&["a"], 1024));
        tree.kill(zone);
        tree.free_slow_link();

        let rejected = tree.crash_until_rejected(zone, is_begun);
        tree.wait(12);

        let is_noted = zone == "root" && is_begun;
        let overdue = tree.ledger("root").handed().get("east").map(|handed| handed.overdue);
        assert_eq!((overdue, tree.results().len()), ((!is_noted).then_some(1), 0), "{zone} {is_begun}");
        assert!(ZoneMessage::is_awaited(&rejected));
        assert_eq!(wire::summarize(&rejected).method.as_deref(), Some("run_instance"));

        let resent = ZoneMessage::resent(&rejected);
        assert_eq!(ZoneMessage::resent(&resent), resent);
        tree.zone(zone).broker.cast(resent);
        tree.settle();

        assert_eq!(hosts(&tree.result()), ["east1"], "{zone} {is_begun}");
        assert_eq!(tree.builds(), ["east1:a"]);
        assert_eq!(tree.ledger("root").unfinished_delegations(), 0);
    }
}
