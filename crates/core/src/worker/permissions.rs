//! What each role may ask of the zone.

use crate::ledger::{Cause, Ledger};
use crate::model::{Request, Role};
use crate::wire::node::NodeCall;
use crate::wire::{Method, ZoneMessage};

/// Why a message is not its sender's to send.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("this method is for operators: send it from an operator's account, and name that in user_id")]
    ForOperators,
    #[error("a node's account may speak only of its own host, and of what was cast to it")]
    NotOwnHost,
    #[error("only a linked zone may send a zonecast_post; a parent's account must be named parent or worker")]
    ForZones,
    #[error("a child zone may only answer")]
    NotAnAnswer,
    #[error("it came by a way that its sender may not use, or lacks a node's user_id")]
    UnknownSender,
}

/// Checks who may send, or leave out, the wrapping of a message between zones.
pub fn check_zone_message(role: &Role, from_zone: Option<&ZoneMessage>) -> Result<(), Denial> {
    match (role, from_zone) {
        (Role::Trusted, _) | (Role::Api | Role::Node(_) | Role::Nova, None) => Ok(()),
        (
            Role::Child,
            Some(
                ZoneMessage::Answer { .. }
                | ZoneMessage::RelayedReply { .. }
                | ZoneMessage::Reschedule { .. },
            ),
        ) => Ok(()),
        (Role::Child, _) => Err(Denial::NotAnAnswer),
        (Role::Api | Role::Node(_) | Role::Nova, Some(_)) => Err(Denial::ForZones),
        (Role::Unknown, _) => Err(Denial::UnknownSender),
    }
}

/// For a node, `ledger` must hold all that the journal did when the message arrived.
pub fn check_method(role: &Role, method: &Method, ledger: &Ledger) -> Result<(), Denial> {
    match (role, method) {
        (Role::Trusted, _) => Ok(()),
        (Role::Node(host), _) if is_about_own_host(host, method, ledger) => Ok(()),
        (Role::Node(_), _) => Err(Denial::NotOwnHost),
        (
            _,
            Method::Fleet(_)
            | Method::Status
            | Method::Show { .. }
            | Method::Inquire(_)
            | Method::Explain { .. }
            | Method::End(Cause::HostDown { .. }),
        ) => Err(Denial::ForOperators),
        (_, Method::RunInstance(request)) if request.evacuation.is_some() => Err(Denial::ForOperators),
        _ => Ok(()),
    }
}

fn is_about_own_host(own: &str, method: &Method, ledger: &Ledger) -> bool {
    match method {
        Method::End(Cause::Deleted { host, .. })
        | Method::Node(
            NodeCall::ActionEnded { host, .. }
            | NodeCall::CheckInstances { host, .. }
            | NodeCall::FetchInstance { host, .. }
            | NodeCall::BeginMove { host, .. }
            | NodeCall::ReportMove { host, .. },
        ) => **host == *own,
        // Of a host that holds no room for the instance, these two change nothing.
        Method::Node(NodeCall::InstanceMoved { instance_uuid, host, .. }) => {
            let is_deleted_on = |host| ledger.deleted_at(instance_uuid, host).is_some();
            // After a delete the destination may have adopted the guest, which it must be told to discard.
            (is_deleted_on(host) && is_deleted_on(own))
                || ledger.guest_on(instance_uuid, host).is_none_or(|guest| ledger.came_from(guest, own))
        }
        Method::End(Cause::Release { instance, host: Some(host), .. }) => {
            **host == *own
                || ledger
                    .guest_on(instance, host)
                    .is_none_or(|guest| guest.is_arriving() && ledger.came_from(guest, own))
        }
        Method::RunInstance(request) | Method::Move(request) => is_sent_back(own, request, ledger),
        _ => false,
    }
}

fn is_sent_back(own: &str, request: &Request, ledger: &Ledger) -> bool {
    let [instance] = &request.instances[..] else { return false };
    let is_own_failure = request.retry.hosts.last().is_some_and(|tried| *tried.host == *own);
    // For a lease, the message places nothing, and counts only against the host that it names.
    let places_nothing =
        request.lease_id.is_some() && request.journey.is_none() && request.evacuation.is_none();
    is_own_failure && (places_nothing || ledger.was_claimed_on(instance, own, request.journey.is_some()))
}
