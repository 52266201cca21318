//! Keeps a long-lived worker's resident memory near what it uses.

use std::time::Duration;

/// The allocator gives memory back only in the course of allocating, so a worker that rests after a burst must ask.
const TRIM_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Trimmer {
    trimmed_at: Duration,
}

impl Trimmer {
    pub fn trim_if_due(&mut self, now: Duration) {
        if now >= self.trimmed_at + TRIM_INTERVAL {
            self.trimmed_at = now;
            mimalloc::collect(true);
        }
    }
}

/// One live block keeps a whole huge page. They do speed up `plan`, which soon ends, so this is each command's choice.
pub(crate) fn forgo_huge_pages() {
    const LEAST_TRIMMED_KIB: std::ffi::c_long = 64;
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, LEAST_TRIMMED_KIB);
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::thread::disable_transparent_huge_pages(true) {
        tracing::debug!("cannot turn off huge pages: {error}");
    }
}
