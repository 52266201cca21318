//! Tells one boot of the machine from the next, and whether it is shutting down.

use std::time::Duration;

use crate::model::Name;
use crate::node::drivers::program::Program;

const SYSTEMCTL_LIMIT: Duration = Duration::from_secs(5);

/// Linux draws it anew at each boot.
pub fn id() -> Option<Name> {
    let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(text.trim().into())
}

/// systemd says so before it stops the first service. A machine without it never seems to shut down.
pub async fn is_shutting_down() -> bool {
    says_stopping(Program::new("systemctl", "systemctl").args(["is-system-running"])).await
}

async fn says_stopping(program: Program) -> bool {
    // It exits with an error in every state but `running`.
    program.untranslated().run(b"", SYSTEMCTL_LIMIT).await.is_ok_and(|exit| exit.stdout.trim() == "stopping")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_system_that_says_so_is_shutting_down() {
        for (script, expected) in [("echo stopping; exit 1", true), ("echo degraded; exit 1", false)] {
            assert_eq!(says_stopping(Program::new("sh", "sh").args(["-c", script])).await, expected);
        }
        assert!(!says_stopping(Program::new("systemctl", "/no/such/program")).await);
    }
}
