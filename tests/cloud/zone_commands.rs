//! Shared with `tests/command_line.rs`.

/// A use of each command that talks to a zone, and ends by itself.
pub const ZONE_COMMANDS: &[&str] = &[
    "boot --flavor m1.tiny",
    "delete vm",
    "doctor --listen 1",
    "explain --memory 1G",
    "host down h",
    "instance stop vm",
    "list",
    "rejected list",
    "state export -",
    "status",
    "zones",
];
