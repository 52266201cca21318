//! Messages of each generation, to and from the model.
//!
//! Generation A is Nova's RPC of 2011, B that of 2012.2 and 2013.1, and C is oslo.messaging, which
//! carries B's methods in an envelope. `docs/protocol.md` describes them all.

mod caller;
mod command;
mod display_text;
mod envelope;
mod event;
pub mod eviction;
mod exception;
mod field_error;
mod fields;
pub mod fleet;
mod forward;
mod host_resources;
mod image;
mod json;
pub mod launch;
pub mod lease;
pub(crate) mod lenient;
pub mod limits;
mod message;
pub mod node;
pub mod nova;
mod operator;
mod relay;
mod report;
mod request;
mod scalar;
pub mod schema;
mod subject;
#[cfg(test)]
mod tests;
pub mod waiting;
mod zone_message;

pub use caller::Caller;
pub use command::command_of;
pub use event::SchedulerEvent;
pub use forward::{Cast, Forwarder, Limits, Outcome, Place, publish_service_capabilities};
pub use host_resources::{capabilities, host_resources};
pub use message::{
    Extent, Lookup, Message, Method, Unreadable, check_call, read_numbered_request, read_request,
};
pub use operator::{Exception, admin_call, is_read_only, read_reply, summarize, write_call};
pub use relay::relay;
pub use report::{HEARTBEAT_METHOD, Heard, ReportReader, sender_of};
pub use request::listing::{Listing, Scope};
pub use request::offers::{OfferMode, offer_request, offers_call};
pub use subject::subjects_of;
pub use zone_message::{Hop, OrderedShare, Question, Reply, ZoneMessage, read_result};
