//! Commands on one instance. Each is a routed call, which its host gets under Nova's name for it.

use super::field_error::FieldError;
use super::message::Method;
use super::request::{Args, Origin};
use crate::model::{COMPUTE, Request};

const TERMINATE: &str = "terminate_instance";

/// Each command, and the compute method that carries it out.
pub(super) const COMMANDS: [(&str, &str); 11] = [
    ("delete", TERMINATE),
    ("stop", "stop_instance"),
    ("start", "start_instance"),
    ("pause", "pause_instance"),
    ("unpause", "unpause_instance"),
    ("suspend", "suspend_instance"),
    ("resume", "resume_instance"),
    ("rescue", "rescue_instance"),
    ("unrescue", "unrescue_instance"),
    ("reboot", "reboot_instance"),
    ("diagnostics", "get_diagnostics"),
];

/// The row that has this method, under either name.
pub(super) fn find(method: &str) -> Option<(&'static str, &'static str)> {
    COMMANDS.into_iter().find(|(command, compute)| [command, compute].contains(&&method))
}

/// The command that a compute method carries out, such as `reboot` for `reboot_instance`.
pub fn command_of(method: &str) -> &str {
    find(method).map_or(method, |(command, _)| command)
}

/// Under its compute name a command is a plain routed call, as generation A expects.
pub(super) fn read<'a>(args: Args<'a>, origin: &Origin<'a>) -> Result<Method, FieldError> {
    let request = args.routed(origin, COMPUTE)?;
    let (command, compute) = match find(origin.method) {
        Some(names) if *request.topic == *COMPUTE => names,
        // Another topic's hosts may have a method of that name.
        _ => return Ok(Method::Route { request, is_known: false, cast_as: None }),
    };
    let cast_as = (origin.method == command).then_some(compute);
    if !request.names_subject {
        let field = if cast_as.is_some() { "args.instance_uuid" } else { "args.instance_id" };
        return Err(FieldError::missing(field));
    }
    Ok(Method::Route {
        request: Request { deletes: compute == TERMINATE, ..request },
        is_known: true,
        cast_as,
    })
}
