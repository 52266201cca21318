//! Which hosts may take an instance, and which of them is best: filters and weighers, one rule a
//! file, and the settings that choose among them.

mod filters;
mod host;
mod instance;
mod pipeline;
mod registry;
mod scope;
mod settings;
mod traits;
mod weighers;

use std::sync::Arc;

pub use filters::Share;
pub use host::Host;
pub use instance::Instance;
pub use pipeline::{Pipeline, Rule, Scaling, Weighing};
pub use registry::Registry;
pub use scope::{ClassKey, Scope};
pub use settings::Settings;
pub use traits::{Filter, Weigher};

use crate::ledger::HostView;

/// The rules in force. Cheap to clone.
#[derive(Clone)]
pub struct Policy {
    pipeline: Arc<Pipeline>,
    pub max_attempts: u32,
}

/// A setting that makes no sense.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct BadSetting {
    /// Section and option, as in `filter_scheduler.weight_classes`.
    pub key: String,
    pub problem: String,
}

impl BadSetting {
    fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into() }
    }
}

impl Policy {
    pub fn new(settings: &Settings, registry: &Registry) -> Result<Self, BadSetting> {
        let pipeline = Arc::new(Pipeline::new(settings, registry)?);
        Ok(Self { pipeline, max_attempts: settings.scheduler.max_attempts })
    }

    /// The rules for the hosts of a topic.
    pub fn pipeline(&self, _topic: &str) -> &Arc<Pipeline> {
        &self.pipeline
    }

    /// A host as the rules see it.
    pub fn host<'a>(&'a self, view: HostView<'a>) -> Host<'a> {
        Host { view }
    }
}
