//! Seals an offer, so that its bearer can neither read it, change it, nor use it for anything else.
//!
//! A blob is the base64 of a nonce and an XChaCha20-Poly1305 box. Its life is counted in the
//! journal's ticks, like the memory of its being spent, so no clock can open a gap between the two.

use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use serde::{Deserialize, Serialize};

use super::{Config, Key};
use crate::ledger::{Ledger, Spent, Tick, WorkerId, ZoneId};
use crate::model::{Blob, Name, Request, RequestKey};

const NONCE_BYTES: usize = 24;
const UNOPENED: &str = "no key of this zone opens it; it is forged, damaged, or another zone's";

/// What an offer is of.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Host { name: Name, node: Name },
    Child { name: Name, blob: Option<Blob> },
}

#[derive(Serialize, Deserialize)]
struct Contents {
    zone: ZoneId,
    request: RequestKey,
    expires: Tick,
    target: Target,
}

/// One worker's means to seal and open.
#[derive(Debug)]
pub struct Sealer {
    worker: WorkerId,
    sealed: u64,
}

impl Sealer {
    pub fn new(worker: WorkerId) -> Self {
        Self { worker, sealed: 0 }
    }

    /// `None` if the zone has no key.
    pub fn seal(
        &mut self,
        target: Target,
        request: &Request,
        config: &Config,
        ledger: &Ledger,
    ) -> Option<Blob> {
        let expires = ledger.tick().saturating_add(config.blob_lifetime);
        let contents = Contents { zone: ledger.zone_id(), request: fingerprint(request), expires, target };
        self.seal_text(&serde_json::to_vec(&contents).expect("it is plain JSON"), config, ledger).map(Blob)
    }

    /// Seals anything. `None` if the zone has no key.
    pub fn seal_text(&mut self, plain: &[u8], config: &Config, ledger: &Ledger) -> Option<Name> {
        let key = config.keys.first()?;
        self.sealed += 1;
        // The worker's id is random and the count never repeats, so neither does the nonce.
        let mut nonce = [0; NONCE_BYTES];
        nonce.copy_from_slice(
            [self.worker, self.sealed, ledger.position()].map(u64::to_le_bytes).as_flattened(),
        );
        let sealed = cipher(key).encrypt(&nonce.into(), plain).expect("it is far below the cipher's limit");
        Some(BASE64_STANDARD.encode([&nonce[..], &sealed].concat()).into())
    }

    /// What was sealed, and its nonce. `None` if no key opens it.
    pub fn open_text(text: &str, config: &Config) -> Option<(Vec<u8>, [u8; NONCE_BYTES])> {
        let bytes = BASE64_STANDARD.decode(text.trim()).ok()?;
        let (&nonce, sealed) = bytes.split_first_chunk::<NONCE_BYTES>()?;
        config.keys.iter().find_map(|key| Some((cipher(key).decrypt(&nonce.into(), sealed).ok()?, nonce)))
    }

    /// What a blob offers, and the note that would spend it.
    pub fn open(
        blob: &Blob,
        request: &Request,
        config: &Config,
        ledger: &Ledger,
    ) -> Result<(Target, Spent), &'static str> {
        let (plain, nonce) = Self::open_text(&blob.0, config).ok_or(UNOPENED)?;
        let contents: Contents = serde_json::from_slice(&plain).map_err(|_| UNOPENED)?;
        let spent = Spent { expires: contents.expires, blob: RequestKey::of(&nonce) };
        if contents.zone != ledger.zone_id() {
            Err("it was sealed by another zone, or before this zone's journal began anew")
        } else if contents.request != fingerprint(request) {
            Err("it was offered for another request")
        } else if contents.expires < ledger.tick() {
            Err("it has expired; call select again")
        } else if ledger.is_spent(&spent) {
            Err("it has been built already")
        } else {
            Ok((contents.target, spent))
        }
    }
}

fn cipher(key: &Key) -> XChaCha20Poly1305 {
    XChaCha20Poly1305::new(&key.0.into())
}

/// What a `select` and the build that follows it must have in common. Instances get their ids between the two.
fn fingerprint(request: &Request) -> RequestKey {
    let Request { topic, size, flavor, image, project_id, reservation_id, availability_zone, hints, .. } =
        request;
    let group = request.group.as_ref().map(|group| &group.id);
    let what = (topic, size, &flavor.extra_specs, &image.id, availability_zone, hints, group);
    RequestKey::of(&serde_json::to_vec(&(what, project_id, reservation_id)).expect("it is plain JSON"))
}
