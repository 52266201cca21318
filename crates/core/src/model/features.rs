//! The features of a guest that only some hosts can provide, such as encrypted memory or a vTPM.
//!
//! A flavor or an image asks for one by a key of its own, and Nova turns that into traits.

use super::{Name, Request, flag};

/// The countable resource of which each guest with encrypted memory takes one.
const ENCRYPTION_SLOT: &str = "MEM_ENCRYPTION_CONTEXT";

/// A setting of the guest, which the flavor, the image or both may give.
#[derive(Clone, Copy)]
struct Feature {
    spec: Option<&'static str>,
    property: Option<&'static str>,
    /// Each value, with the trait that it requires; empty if it requires none.
    values: &'static [(&'static str, &'static str)],
}

const fn both(
    spec: &'static str,
    property: &'static str,
    values: &'static [(&'static str, &'static str)],
) -> Feature {
    Feature { spec: Some(spec), property: Some(property), values }
}

const MEMORY_ENCRYPTION: Feature =
    both("hw:mem_encryption", "hw_mem_encryption", &[("true", ""), ("false", "")]);
const ENCRYPTION_MODEL: Feature = both(
    "hw:mem_encryption_model",
    "hw_mem_encryption_model",
    &[
        ("amd-sev", "HW_CPU_X86_AMD_SEV"),
        ("amd-sev-es", "HW_CPU_X86_AMD_SEV_ES"),
        ("amd-sev-snp", "HW_CPU_X86_AMD_SEV_SNP"),
        ("intel-tdx", "HW_CPU_X86_INTEL_TDX"),
    ],
);
const TPM_VERSION: Feature = both(
    "hw:tpm_version",
    "hw_tpm_version",
    &[("1.2", "COMPUTE_SECURITY_TPM_1_2"), ("2.0", "COMPUTE_SECURITY_TPM_2_0")],
);
const TPM_MODEL: Feature = both(
    "hw:tpm_model",
    "hw_tpm_model",
    &[("tpm-tis", "COMPUTE_SECURITY_TPM_TIS"), ("tpm-crb", "COMPUTE_SECURITY_TPM_CRB")],
);
const TPM_SECRET: Feature = Feature {
    spec: Some("hw:tpm_secret_security"),
    property: None,
    values: &[
        ("user", "COMPUTE_SECURITY_TPM_SECRET_SECURITY_USER"),
        ("host", "COMPUTE_SECURITY_TPM_SECRET_SECURITY_HOST"),
        ("deployment", "COMPUTE_SECURITY_TPM_SECRET_SECURITY_DEPLOYMENT"),
    ],
};
const DISK_ENCRYPTION: Feature = both(
    "hw:ephemeral_encryption",
    "hw_ephemeral_encryption",
    &[("true", "COMPUTE_EPHEMERAL_ENCRYPTION"), ("false", "")],
);
const DISK_ENCRYPTION_FORMAT: Feature = both(
    "hw:ephemeral_encryption_format",
    "hw_ephemeral_encryption_format",
    &[
        ("plain", "COMPUTE_EPHEMERAL_ENCRYPTION_PLAIN"),
        ("luks", "COMPUTE_EPHEMERAL_ENCRYPTION_LUKS"),
        ("luksv2", "COMPUTE_EPHEMERAL_ENCRYPTION_LUKSV2"),
    ],
);
const STATELESS_FIRMWARE: Feature = Feature {
    spec: None,
    property: Some("hw_firmware_stateless"),
    values: &[("true", "COMPUTE_SECURITY_STATELESS_FIRMWARE"), ("false", "")],
};
const SECURE_BOOT: Feature = both(
    "os:secure_boot",
    "os_secure_boot",
    &[("required", "COMPUTE_SECURITY_UEFI_SECURE_BOOT"), ("optional", ""), ("disabled", "")],
);
const ADDRESS_MODE: Feature = both(
    "hw:maxphysaddr_mode",
    "hw_maxphysaddr_mode",
    &[("passthrough", "COMPUTE_ADDRESS_SPACE_PASSTHROUGH"), ("emulate", "COMPUTE_ADDRESS_SPACE_EMULATED")],
);
const PACKED_RING: Feature = both(
    "hw:virtio_packed_ring",
    "hw_virtio_packed_ring",
    &[("true", "COMPUTE_NET_VIRTIO_PACKED"), ("false", "")],
);
const SOUND: Feature = both(
    "hw:sound_model",
    "hw_sound_model",
    &[
        ("virtio", "COMPUTE_SOUND_MODEL_VIRTIO"),
        ("sb16", ""),
        ("es1370", ""),
        ("pcspk", ""),
        ("ac97", ""),
        ("ich6", ""),
        ("ich9", ""),
        ("usb", ""),
    ],
);
const ACCELERATOR_PROFILE: &str = "accel:device_profile";

const FEATURES: [Feature; 12] = [
    MEMORY_ENCRYPTION,
    ENCRYPTION_MODEL,
    TPM_VERSION,
    TPM_MODEL,
    TPM_SECRET,
    DISK_ENCRYPTION,
    DISK_ENCRYPTION_FORMAT,
    STATELESS_FIRMWARE,
    SECURE_BOOT,
    ADDRESS_MODE,
    PACKED_RING,
    SOUND,
];

/// The extra specs that ask for a feature.
pub fn feature_specs() -> impl Iterator<Item = &'static str> + Clone {
    FEATURES.iter().filter_map(|feature| feature.spec).chain([ACCELERATOR_PROFILE])
}

/// The image properties that ask for a feature.
pub fn feature_properties() -> impl Iterator<Item = &'static str> + Clone {
    FEATURES.iter().filter_map(|feature| feature.property)
}

/// One of a feature's values, and its trait.
type Choice = (&'static str, &'static str);

impl Feature {
    fn read(self, request: &Request) -> Result<Option<Choice>, String> {
        let in_flavor = self.parse(self.spec, |key| request.flavor.extra_specs.get(key))?;
        let in_image = self.parse(self.property, |key| request.image.properties.get(key))?;
        match (in_flavor, in_image) {
            (Some((spec, one)), Some((property, other))) if one != other => {
                Err(format!("the extra spec {spec} and the image property {property} disagree"))
            }
            _ => Ok(in_flavor.or(in_image).map(|(_, choice)| choice)),
        }
    }

    /// Reads the feature, whose first value is the default.
    fn read_or_default(self, request: &Request) -> Result<Choice, String> {
        Ok(self.read(request)?.unwrap_or(self.values[0]))
    }

    fn parse<'r>(
        self,
        key: Option<&'static str>,
        get: impl FnOnce(&str) -> Option<&'r Name>,
    ) -> Result<Option<(&'static str, Choice)>, String> {
        let Some(key) = key else { return Ok(None) };
        let Some(given) = get(key).filter(|given| !given.trim().is_empty()) else { return Ok(None) };
        let given = given.trim().to_ascii_lowercase();
        let word = flag(&given).map_or(&*given, |is_on| if is_on { "true" } else { "false" });
        match self.values.iter().find(|(value, _)| *value == word) {
            Some(&choice) => Ok(Some((key, choice))),
            None => {
                let choices: Vec<_> = self.values.iter().map(|&(value, _)| value).collect();
                Err(format!("{key} must be one of: {}", choices.join(", ")))
            }
        }
    }
}

impl Request {
    /// The traits that its features call for, or why those make no sense.
    pub(crate) fn implied_traits(&self) -> Result<Vec<&'static str>, String> {
        let (specs, properties) = (&self.flavor.extra_specs, &self.image.properties);
        let has_features = specs.keys().any(|key| feature_specs().any(|known| *known == **key))
            || properties.keys().any(|key| feature_properties().any(|known| *known == **key));
        if !has_features {
            return Ok(Vec::new());
        }
        let mut choices = Vec::new();
        for feature in [SECURE_BOOT, ADDRESS_MODE, PACKED_RING, SOUND] {
            choices.extend(feature.read(self)?);
        }
        if self.encrypts_memory()? {
            choices.push(ENCRYPTION_MODEL.read_or_default(self)?);
        }
        if let Some(version) = TPM_VERSION.read(self)? {
            let model = TPM_MODEL.read_or_default(self)?;
            if (model.0, version.0) == ("tpm-crb", "1.2") {
                return Err("the TPM model tpm-crb needs the TPM version 2.0".into());
            }
            choices.extend([version, model, TPM_SECRET.read_or_default(self)?]);
        }
        if let Some(encryption @ ("true", _)) = DISK_ENCRYPTION.read(self)? {
            choices.push(encryption);
            choices.extend(DISK_ENCRYPTION_FORMAT.read(self)?);
        }
        if properties.get("hw_firmware_type").is_some_and(|firmware| firmware.eq_ignore_ascii_case("uefi")) {
            choices.extend(STATELESS_FIRMWARE.read(self)?);
        }
        if specs.get(ACCELERATOR_PROFILE).is_some_and(|profile| !profile.is_empty()) {
            choices.push(("", "COMPUTE_ACCELERATORS"));
        }
        Ok(choices.into_iter().map(|(_, name)| name).filter(|name| !name.is_empty()).collect())
    }

    /// Adds to its size what its features take from a host.
    pub(crate) fn add_implied_resources(&mut self) {
        if self.encrypts_memory() == Ok(true) {
            self.size.custom.entry(ENCRYPTION_SLOT.into()).or_insert(1);
        }
    }

    /// Its keys that only refine a feature which it does not ask for, each with the key that would.
    pub(crate) fn idle_feature_keys(&self) -> Vec<(&'static str, &'static str)> {
        let refinements = [
            (ENCRYPTION_MODEL, MEMORY_ENCRYPTION),
            (TPM_MODEL, TPM_VERSION),
            (TPM_SECRET, TPM_VERSION),
            (DISK_ENCRYPTION_FORMAT, DISK_ENCRYPTION),
        ];
        let idle = |(detail, feature): (Feature, Feature)| {
            let spec = detail.spec.filter(|key| self.flavor.extra_specs.contains_key(*key));
            let property = detail.property.filter(|key| self.image.properties.contains_key(*key));
            let keys = spec.zip(feature.spec).or(property.zip(feature.property))?;
            (feature.read(self) == Ok(None)).then_some(keys)
        };
        refinements.into_iter().filter_map(idle).collect()
    }

    pub(crate) fn encrypts_memory(&self) -> Result<bool, String> {
        Ok(matches!(MEMORY_ENCRYPTION.read(self)?, Some(("true", _))))
    }
}
