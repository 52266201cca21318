//! Each call has one answer, and a failure has a cause.

use super::{Audit, Exchange, Outcome, Promise, Reply};

const STOPPED_WAITING: &str = "Nova has stopped waiting";

impl Audit<'_> {
    pub(super) fn check_answers(&mut self, exchange: &Exchange) {
        let id = exchange.call.id;
        let Some((&(_, first), later)) = exchange.replies.split_first() else {
            if !exchange.has_given_up {
                let detail = format!("call {id} has no answer");
                self.fail_unless(exchange.set_aside, Promise::Answered, exchange.moments.start, detail);
            }
            return;
        };
        for &(moment, reply) in later {
            self.count_if(Outcome::Repeated, reply == first);
            let is_moot =
                matches!(reply, Reply::Exception { message, .. } if self.is_moot(exchange, moment, message));
            if reply != first && !is_moot {
                self.fail(
                    Promise::Answered,
                    moment,
                    format!("call {id} was told {first:?}, and then {reply:?}"),
                );
            }
        }
    }

    /// Whether the answer says, and truly, that Nova has no more use for a host.
    fn is_moot(&self, exchange: &Exchange, moment: usize, message: &str) -> bool {
        let cloud = self.state_at(moment);
        message.starts_with(STOPPED_WAITING)
            && exchange.call.servers.iter().all(|&it| cloud.servers[it].is_abandoned)
    }

    pub(super) fn check_failure(&mut self, exchange: &Exchange, message: &str) {
        let has_cause = self.outages(exchange).any(|(service, _)| message.contains(service));
        self.count_if(Outcome::Failed, has_cause);
        if !has_cause && !self.is_moot(exchange, exchange.moments.end, message) {
            self.fail(
                Promise::TrueFailure,
                exchange.moments.end,
                format!("call {}: {message}", exchange.call.id),
            );
        }
    }
}
