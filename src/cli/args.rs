//! The flags that commands share.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::nova_files::NovaFiles;
use super::{ExitReason, logging};
use crate::http;
use crate::settings::{FILE_VARIABLE, Flag, Settings, Source, Sources, nova_scheduler};

/// For every command that reads settings.
#[derive(Clone, clap::Args)]
pub struct ConfigArgs {
    /// Settings file: *.toml, *.json or a nova.conf. Repeat it to lay one over another [env: ZONECAST_CONFIG]
    #[arg(long, short, value_name = "FILE")]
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

/// For every command that only asks a zone, which may be the one that serves Nova.
#[derive(Clone, clap::Args)]
pub struct ClientArgs {
    #[command(flatten)]
    broker: BrokerArgs,
    #[command(flatten)]
    nova: NovaFiles,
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
        Ok(start(Settings::load(&self.sources())?))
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
            is_for_client: false,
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
        Ok(start(Settings::load(&self.sources())?))
    }

    pub fn sources(&self) -> Sources {
        let mut sources = self.config.sources();
        sources.flags.extend(self.url.clone().map(url_flag));
        sources
    }
}

impl ClientArgs {
    /// Loads the settings, and starts logging as they say.
    pub fn load(&self) -> Result<Settings, ExitReason> {
        let sources = self.sources();
        if self.nova.0.is_empty() {
            return Ok(start(Settings::load(&sources)?));
        }
        if !self.broker.config.config.is_empty() {
            return Err(ExitReason::BadInput(anyhow::anyhow!(
                "give --config or --config-file, but not both"
            )));
        }
        Ok(start(nova_scheduler::load_zone(&self.nova.0, &sources)?))
    }

    pub fn sources(&self) -> Sources {
        Sources { is_for_client: true, ..self.broker.sources() }
    }

    /// Where Nova's configuration is, if the zone serves Nova.
    pub fn nova_sources(&self) -> Vec<Source> {
        match &*self.nova.0 {
            [] => self.sources().files.into_iter().map(Source::File).collect(),
            given => given.to_vec(),
        }
    }
}

pub fn url_flag(value: String) -> Flag {
    Flag { name: "--url", option: "transport_url", value }
}

fn start(settings: Settings) -> Settings {
    logging::start(&settings.logging);
    for warning in &settings.warnings {
        tracing::warn!("{warning}");
    }
    settings
}
