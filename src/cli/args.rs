//! The flags that commands share.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::{ExitReason, logging};
use crate::http;
use crate::settings::{FILE_VARIABLE, Flag, Settings, Sources};

/// For every command that reads settings.
#[derive(Clone, clap::Args)]
pub struct ConfigArgs {
    /// Settings file: *.toml, *.json or a nova.conf. Repeat it to lay one over another [env: ZONECAST_CONFIG]
    #[arg(long, short, alias = "config-file", value_name = "FILE")]
    config: Vec<PathBuf>,
    #[command(flatten)]
    log: LogArgs,
}

#[derive(Clone, clap::Args)]
pub struct LogArgs {
    /// Least severe messages to log: error, warn, info, debug or trace [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
    /// Log one JSON object a line
    #[arg(long)]
    log_json: bool,
}

/// For every command that talks to a zone.
#[derive(Clone, clap::Args)]
pub struct BrokerArgs {
    /// The broker, as amqp://, amqps:// or rabbit://USER:PASSWORD@HOST:PORT/VHOST
    ///
    /// Other users of this machine can see a command line. To keep a password off it, set
    /// ZONECAST_TRANSPORT_URL, or transport_url in the settings file.
    #[arg(long)]
    url: Option<String>,
    #[command(flatten)]
    config: ConfigArgs,
}

/// For every command that can serve the dashboard.
#[derive(Clone, clap::Args)]
pub struct HttpArgs {
    /// Serve the dashboard, its API, /metrics, /healthz and /readyz on PORT of loopback, or on IP:PORT
    ///
    /// With no ADDR it is 127.0.0.1:8080. To require a token, set ZONECAST_HTTP__TOKEN.
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "8080", value_parser = http::read_address)]
    pub http: Option<SocketAddr>,
}

impl ConfigArgs {
    /// Loads the settings, and starts logging as they say.
    pub fn load(&self) -> Result<Settings, ExitReason> {
        start(&self.sources())
    }

    fn sources(&self) -> Sources {
        let mut files = self.config.clone();
        if files.is_empty() {
            let named = std::env::var_os(FILE_VARIABLE).unwrap_or_default();
            files.extend(std::env::split_paths(&named).filter(|path| !path.as_os_str().is_empty()));
        }
        Sources { files, ..self.log.sources() }
    }
}

impl LogArgs {
    /// The variables and these flags, with no file.
    pub fn sources(&self) -> Sources {
        let level =
            self.log_level.clone().map(|value| Flag { name: "--log-level", option: "log_level", value });
        let json =
            self.log_json.then(|| Flag { name: "--log-json", option: "use_json", value: "true".into() });
        Sources {
            files: Vec::new(),
            variables: std::env::vars_os()
                .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
                .collect(),
            flags: level.into_iter().chain(json).collect(),
        }
    }
}

impl BrokerArgs {
    /// Loads the settings, and starts logging as they say.
    pub fn load(&self) -> Result<Settings, ExitReason> {
        start(&self.sources())
    }

    pub fn sources(&self) -> Sources {
        let mut sources = self.config.sources();
        sources.flags.extend(self.url.clone().map(url_flag));
        sources
    }
}

pub fn url_flag(value: String) -> Flag {
    Flag { name: "--url", option: "transport_url", value }
}

fn start(sources: &Sources) -> Result<Settings, ExitReason> {
    let settings = Settings::load(sources)?;
    logging::start(&settings.logging);
    for warning in &settings.warnings {
        tracing::warn!("{warning}");
    }
    Ok(settings)
}
