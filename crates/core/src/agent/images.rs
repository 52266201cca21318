//! Fetches images ahead of the leases that need them.

use tracing::{debug, warn};

use super::driver::{Action, Error, Guest};
use crate::model::Name;

/// The most images that may wait. Further ones are dropped.
const MAX_FETCHES: usize = 1000;

/// The images to fetch, the one in hand first. They are not stored, since a build fetches its own.
#[derive(Default)]
pub struct ImageFetches {
    images: Vec<Name>,
    is_under_way: bool,
}

impl ImageFetches {
    pub fn add(&mut self, image: Name) {
        if !self.images.contains(&image) && self.images.len() < MAX_FETCHES {
            self.images.push(image);
        }
    }

    /// Fetches run one at a time, each as an action on a guest that has no id.
    pub fn begin(&mut self) -> Option<(Guest, Action)> {
        if self.is_under_way {
            return None;
        }
        let image = self.images.first()?;
        self.is_under_way = true;
        Some((Guest { image_ref: Some(image.clone()), ..Guest::default() }, Action::FetchImage))
    }

    pub fn end(&mut self, outcome: Result<(), Error>) {
        self.is_under_way = false;
        let image = self.images.remove(0);
        match outcome {
            Ok(()) | Err(Error::Unsupported { .. }) => debug!(image = &*image, "fetched an image"),
            Err(error) => warn!(image = &*image, "cannot fetch an image ahead of its lease: {error}"),
        }
    }
}
