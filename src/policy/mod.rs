//! Filters and weighers.
mod settings;
pub use settings::Settings;

/// The filters and weighers that a program knows by name.
#[derive(Clone, Default)]
pub struct Registry {}

/// The rules in force. Cheap to clone.
#[derive(Clone)]
pub struct Policy {}

/// A setting that makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct BadSetting {
    /// Section and option, as in `filter_scheduler.weight_classes`.
    pub key: String,
    pub problem: String,
}

impl Policy {
    pub fn new(_settings: &Settings, _registry: &Registry) -> Result<Self, BadSetting> {
        Ok(Self {})
    }
}
