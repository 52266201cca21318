//! The names of availability zones.

/// The key of an aggregate's metadata that puts its hosts in an availability zone.
pub const AVAILABILITY_ZONE: &str = "availability_zone";

/// The longest name that a request can give.
const MAX_NAME_BYTES: usize = 255;

/// Why no request could ask for a zone of some name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadZoneName {
    #[error("an availability zone's name must not be empty")]
    Empty,
    #[error("an availability zone's name must not hold a colon, which a request reads as ZONE:HOST")]
    Colon,
    #[error("an availability zone's name must not hold a comma, since a host can be in only one zone")]
    Comma,
    #[error("an availability zone's name may have at most {MAX_NAME_BYTES} bytes, and no control character")]
    Unreadable,
}

/// Checks that a request could ask for a zone of this name.
pub fn check_zone_name(name: &str) -> Result<(), BadZoneName> {
    match name.trim() {
        "" => Err(BadZoneName::Empty),
        name if name.contains(':') => Err(BadZoneName::Colon),
        name if name.contains(',') => Err(BadZoneName::Comma),
        name if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) => {
            Err(BadZoneName::Unreadable)
        }
        _ => Ok(()),
    }
}
