//! The log: text or JSON on standard error, one event a line.

use std::io::{self, BufWriter, IsTerminal, Stderr, Write};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use tracing::{Metadata, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::SubscriberExt;

use crate::settings::{Level, Logging};

/// The AMQP client and what it stands on. They log frames, bodies and addresses, so they are silent
/// at every level; their errors reach the log as values, through the bus.
const SILENCED: [&str; 7] = ["lapin", "amq_protocol", "async_rs", "tcp_stream", "rustls", "reqwest", "hyper"];

/// The longest that a routine line waits in the buffer.
const FLUSH_INTERVAL: Duration = Duration::from_millis(50);

/// A worker logs a line per request, which is too often for a system call each.
static BUFFER: LazyLock<Mutex<BufWriter<Stderr>>> =
    LazyLock::new(|| Mutex::new(BufWriter::with_capacity(64 << 10, io::stderr())));

/// Starts logging, unless the program that embeds the library already has a subscriber.
pub fn start(settings: &Logging) {
    let is_coloured = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    if tracing::subscriber::set_global_default(subscriber(settings, is_coloured, Buffered)).is_ok() {
        thread::spawn(|| {
            loop {
                thread::sleep(FLUSH_INTERVAL);
                flush();
            }
        });
    }
}

/// Writes out the lines that are waiting. A log that cannot be written must not stop the work.
pub fn flush() {
    let _ = buffer().flush();
}

fn buffer() -> MutexGuard<'static, BufWriter<Stderr>> {
    BUFFER.lock().unwrap_or_else(PoisonError::into_inner)
}

fn subscriber<W>(settings: &Logging, is_coloured: bool, writer: W) -> Box<dyn Subscriber + Send + Sync>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let level = match settings.level() {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
        Level::Trace => LevelFilter::TRACE,
    };
    let targets =
        Targets::new().with_default(level).with_targets(SILENCED.map(|name| (name, LevelFilter::OFF)));
    let format = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(writer);
    if settings.use_json {
        Box::new(format.json().flatten_event(true).with_span_list(false).finish().with(targets))
    } else {
        Box::new(format.with_ansi(is_coloured).finish().with(targets))
    }
}

/// Writes to [`BUFFER`]. Warnings and errors go out at once, in case the process is about to die.
struct Buffered;

impl MakeWriter<'_> for Buffered {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line { is_urgent: true }
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Line {
        Line { is_urgent: *event.level() <= tracing::Level::WARN }
    }
}

/// Takes one formatted event, which the subscriber hands over whole.
struct Line {
    is_urgent: bool,
}

impl Write for Line {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let mut buffer = buffer();
        write_as_one_line(&mut *buffer, event)?;
        if self.is_urgent {
            buffer.flush()?;
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        buffer().flush()
    }
}

/// Escapes line breaks inside an event, so that no name or id from a message can forge a line.
fn write_as_one_line(out: &mut impl Write, event: &[u8]) -> io::Result<()> {
    let text = event.strip_suffix(b"\n").unwrap_or(event);
    if !text.contains(&b'\n') && !text.contains(&b'\r') {
        return out.write_all(event);
    }
    writeln!(out, "{}", String::from_utf8_lossy(text).replace('\n', "\\n").replace('\r', "\\r"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged(settings: Logging, events: impl FnOnce()) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        tracing::subscriber::with_default(subscriber(&settings, false, file.reopen().unwrap()), events);
        std::fs::read_to_string(file.path()).unwrap()
    }

    #[test]
    fn the_amqp_client_is_silent_even_at_trace_level() {
        let log = logged(Logging { log_level: Some(Level::Trace), ..Logging::default() }, || {
            tracing::trace!(target: "lapin::io_loop", "frame with hunter2");
            tracing::error!(target: "amq_protocol_tcp", "connecting as guest:hunter2");
            tracing::trace!("ours");
        });
        assert!(log.contains("ours") && !log.contains("hunter2"), "{log}");
    }

    #[test]
    fn json_lines_carry_their_fields_and_default_to_info() {
        let log = logged(Logging { use_json: true, ..Logging::default() }, || {
            tracing::debug!("hidden");
            tracing::info!(request_id = "req-1", "placed");
        });
        let line: serde_json::Value = serde_json::from_str(&log).unwrap();
        assert_eq!([&line["message"], &line["request_id"], &line["level"]], ["placed", "req-1", "INFO"]);
    }

    #[test]
    fn a_line_break_in_a_name_cannot_forge_a_line() {
        let mut out = Vec::new();
        write_as_one_line(&mut out, b"INFO host=a\r\nERROR forged\n").unwrap();
        write_as_one_line(&mut out, b"INFO plain\n").unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "INFO host=a\\r\\nERROR forged\nINFO plain\n");
    }
}
