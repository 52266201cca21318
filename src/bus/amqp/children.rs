//! Carries a session's orders and questions to its zone's children, on this broker or another.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt;
use lapin::types::ShortString;
use tokio::{sync::mpsc, task::JoinSet, time::Instant};

use super::{
    connector::Connections,
    far::{Failures, FarLink, Question},
    questions::{self, Questions, Replies},
    topology::{Child, Topology},
};
use crate::{bus::Error, model::Name};

/// How many questions may wait for a far link. Further ones are dropped.
const MAX_QUESTIONS: usize = 1024;

/// How many replies from far links may wait for the worker.
const MAX_REPLIES: usize = 16 * MAX_QUESTIONS;

pub struct Children {
    routes: HashMap<Name, Route>,
    /// Asks the children on the zone's own broker.
    questions: Questions,
    replies: Replies,
    far_replies: mpsc::Receiver<Bytes>,
    /// They stop when this is dropped.
    _far_links: JoinSet<()>,
}

enum Route {
    Near(Arc<Child>),
    Far { outbox: ShortString, questions: mpsc::Sender<Question> },
}

impl Children {
    /// Waits for no broker but the zone's own.
    pub async fn open(near: &Connections, parent: &Arc<Topology>) -> Result<Self, Error> {
        let (questions, replies) = questions::open(near, parent).await?;
        let mut far_links = JoinSet::new();
        let (reply, far_replies) = mpsc::channel(MAX_REPLIES);
        let route = |child: &Arc<Child>| {
            let Some(broker) = child.far.clone() else {
                return (child.name.clone(), Route::Near(child.clone()));
            };
            let (questions, waiting) = mpsc::channel(MAX_QUESTIONS);
            let link = FarLink {
                parent: parent.clone(),
                child: child.clone(),
                broker,
                near: near.clone(),
                replies: reply.clone(),
                failures: Failures::default(),
            };
            far_links.spawn(link.run(waiting));
            (child.name.clone(), Route::Far { outbox: parent.names.outbox(&child.name).into(), questions })
        };
        let routes = parent.children.iter().map(route).collect();
        Ok(Self { routes, questions, replies, far_replies, _far_links: far_links })
    }

    /// The exchange and key, on the zone's own broker, that take an order for a child.
    pub fn address_of(&self, child: &str) -> Option<(&str, ShortString)> {
        Some(match self.routes.get(child)? {
            Route::Near(child) => (&child.names.control_exchange, child.names.requests.as_str().into()),
            Route::Far { outbox, .. } => ("", outbox.clone()),
        })
    }

    /// Sends a question without waiting. Only the zone's own broker can make it fail.
    pub fn ask(&self, child: &str, body: Bytes, lifetime: Duration) -> Result<(), Error> {
        match self.routes.get(child) {
            Some(Route::Near(child)) => {
                return self.questions.ask(&child.names, &body, lifetime).now_or_never().unwrap_or(Ok(()));
            }
            Some(Route::Far { questions, .. }) => {
                let _ = questions.try_send(Question { body, deadline: Instant::now() + lifetime });
            }
            None => {}
        }
        Ok(())
    }

    pub fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        match self.far_replies.poll_recv(context) {
            Poll::Ready(Some(reply)) => Poll::Ready(Ok(reply)),
            _ => self.replies.poll_reply(context),
        }
    }
}
