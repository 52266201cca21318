//! Serves the node agents: answers their checks, and carries word between the two ends of a move.

use super::Destination;
use super::context::Context;
use super::job::{Next, Proposal};
use crate::ledger::{Ledger, Op, Position};
use crate::model::{COMPUTE, Name};
use crate::wire::Place;
use crate::wire::node::{NodeCall, Notice, Rival};

pub fn answer(call: &NodeCall, cx: &Context) -> Next {
    if let NodeCall::ActionEnded { instance_uuid, host, result } = call {
        let (instance, host, result) = (instance_uuid.clone(), host.clone(), Box::new(result.clone()));
        return Next::Propose(Op::ActionEnded { instance, host, result }, Proposal::Note);
    }
    let Some((host, position, notice)) = notice(cx.ledger, call) else {
        tracing::warn!(?call, "a node spoke of a move that is not under way");
        return Next::Reply(Vec::new());
    };
    let to = Destination::Host { topic: COMPUTE.into(), host: host.clone() };
    Next::Reply(vec![(to, notice.cast_at(Place::at(position)))])
}

/// Who is to be told what, and the place in the journal that it rests on.
fn notice<'a>(ledger: &'a Ledger, call: &'a NodeCall) -> Option<(&'a Name, Position, Notice)> {
    match call {
        NodeCall::ActionEnded { .. } => None,
        NodeCall::CheckInstances { host, question, instances } => {
            let rival = |instance: &Name| {
                let is_listed_here = ledger.guest_on(instance, host).is_some();
                let host = ledger.placed_elsewhere(instance, host)?.name.clone();
                Some((instance.clone(), Rival { host, is_listed_here }))
            };
            let elsewhere = instances.iter().filter_map(rival).collect();
            Some((host, ledger.position(), Notice::InstancesChecked { question: *question, elsewhere }))
        }
        NodeCall::FetchInstance { instance_uuid, host } => {
            let guest = ledger.guest_on(instance_uuid, host).filter(|guest| guest.is_arriving())?;
            let claim = guest.claim?;
            let disk_gb = guest.details.as_deref().map(|details| details.size.disk_gb);
            let home = ledger.view().home(instance_uuid, &[])?;
            let source = Some(&ledger.host(home).name).filter(|&source| source != host)?;
            let send =
                Notice::SendInstance { instance_uuid: instance_uuid.clone(), dest: host.clone(), disk_gb };
            Some((source, claim.position, send))
        }
        NodeCall::InstanceMoved { instance_uuid, host, arrival } => {
            let instance_uuid = instance_uuid.clone();
            if let Some(position) = ledger.deleted_at(&instance_uuid, host) {
                return Some((host, position, Notice::DiscardInstance { instance_uuid }));
            }
            let guest = ledger.guest_on(&instance_uuid, host)?;
            let claim = guest.claim.filter(|claim| claim.is_move)?;
            let (details, labels) = (guest.details.as_deref()?.clone(), guest.labels.clone());
            Some((
                host,
                claim.position,
                Notice::ReceiveInstance { instance_uuid, details, labels, arrival: *arrival },
            ))
        }
    }
}
