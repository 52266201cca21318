//! The `zonecast` command, with the built-in filters and weighers.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    zonecast::run(zonecast::Registry::default())
}
