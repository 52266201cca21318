//! Stands in where no driver is configured.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};

use super::{Action, Driver, Error, Guest, Survey};

pub struct Absent;

impl Driver for Absent {
    fn survey(&self) -> BoxFuture<'_, Result<Survey, Error>> {
        ready(Ok(Survey::default())).boxed()
    }

    fn perform<'a>(&'a self, _: &'a Guest, action: &'a Action) -> BoxFuture<'a, Result<(), Error>> {
        ready(Err(Error::Unsupported { driver: "absent", verb: action.verb() })).boxed()
    }
}
