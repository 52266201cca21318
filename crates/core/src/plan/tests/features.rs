//! The traits and resources that a guest's features imply.

use super::*;

#[test]
fn a_feature_keeps_an_instance_to_the_hosts_that_have_all_its_traits() {
    let cases = [
        (specs(json!({"hw:mem_encryption": "Yes"})), "HW_CPU_X86_AMD_SEV"),
        (
            image(json!({"hw_mem_encryption": true, "hw_mem_encryption_model": "amd-sev-es"})),
            "HW_CPU_X86_AMD_SEV_ES",
        ),
        (
            specs(json!({"hw:tpm_version": "1.2"})),
            "COMPUTE_SECURITY_TPM_1_2 COMPUTE_SECURITY_TPM_TIS COMPUTE_SECURITY_TPM_SECRET_SECURITY_USER",
        ),
        (
            patched(
                specs(json!({"hw:tpm_secret_security": "host"})),
                &image(json!({"hw_tpm_version": "2.0", "hw_tpm_model": "tpm-crb"})),
            ),
            "COMPUTE_SECURITY_TPM_2_0 COMPUTE_SECURITY_TPM_CRB COMPUTE_SECURITY_TPM_SECRET_SECURITY_HOST",
        ),
        (image(json!({"os_secure_boot": "required"})), "COMPUTE_SECURITY_UEFI_SECURE_BOOT"),
        (
            image(json!({"hw_firmware_type": "uefi", "hw_firmware_stateless": "true"})),
            "COMPUTE_SECURITY_STATELESS_FIRMWARE",
        ),
        (
            specs(json!({"hw:ephemeral_encryption": "true", "hw:ephemeral_encryption_format": "luks"})),
            "COMPUTE_EPHEMERAL_ENCRYPTION COMPUTE_EPHEMERAL_ENCRYPTION_LUKS",
        ),
        (specs(json!({"hw:maxphysaddr_mode": "emulate"})), "COMPUTE_ADDRESS_SPACE_EMULATED"),
        (specs(json!({"hw:virtio_packed_ring": "1"})), "COMPUTE_NET_VIRTIO_PACKED"),
        (specs(json!({"hw:sound_model": "virtio"})), "COMPUTE_SOUND_MODEL_VIRTIO"),
        (specs(json!({"accel:device_profile": "fpga"})), "COMPUTE_ACCELERATORS"),
    ];
    for (args, traits) in cases {
        let traits: Vec<&str> = traits.split(' ').collect();
        let host = |traits: &[&str], used_mb| json!({"traits": traits, "memory_mb_used": used_mb, "resources": {"MEM_ENCRYPTION_CONTEXT": 1}});
        // The first host has all, and each better one lacks one.
        let lacking = (0..traits.len()).map(|at| host(&[&traits[..at], &traits[at + 1..]].concat(), 0));
        let hosts: Vec<Value> = [host(&traits, 4096)].into_iter().chain(lacking).collect();
        let mut planner = fleet(json!({}), &hosts);
        assert_ne!(planner.hosts_for(&small(&json!({}))), ["h1"]);
        assert_eq!(planner.hosts_for(&small(&args)), ["h1"], "{args}");
    }
}

#[test]
fn a_feature_that_is_off_or_optional_asks_nothing() {
    let mut planner = fleet(json!({}), &[json!({})]);
    let idle = json!({"hw:mem_encryption": "false", "os:secure_boot": "optional", "hw:tpm_model": "tpm-tis"});
    assert_eq!(planner.hosts_for(&small(&specs(idle))), ["h1"]);
}

#[test]
fn each_guest_with_encrypted_memory_takes_a_slot_also_when_it_is_resized() {
    let able =
        |slots| json!({"traits": ["HW_CPU_X86_AMD_SEV"], "resources": {"MEM_ENCRYPTION_CONTEXT": slots}});
    let mut planner = fleet(json!({}), &[able(1), able(0)]);
    let encrypted = |id: &str| Request {
        instances: vec![id.into()],
        ..small(&image(json!({"hw_mem_encryption": "true"})))
    };
    let plan = planner.plan(&encrypted("a"), Purpose::Build, None);
    assert_eq!((plan.picks.len(), planner.commit(&encrypted("a"), &plan)), (1, Verdict::Held));
    assert!(planner.shortfall(&encrypted("b")).reason.contains("2 short of MEM_ENCRYPTION_CONTEXT"));

    let args = json!({"instance": {"uuid": "a"}, "instance_type": {"memory_mb": 1024, "root_gb": 10}});
    let call = wire::admin_call("prep_resize", &args, "replies");
    let Method::Move(resize) = wire::read_request(&call).unwrap().method else { panic!() };
    assert!(planner.shortfall(&resize).reason.contains("short of MEM_ENCRYPTION_CONTEXT"));
}

#[test]
fn features_that_make_no_sense_are_refused_by_name() {
    let cases = [
        (
            patched(
                specs(json!({"hw:mem_encryption": "false"})),
                &image(json!({"hw_mem_encryption": "true"})),
            ),
            "the extra spec hw:mem_encryption and the image property hw_mem_encryption disagree",
        ),
        (specs(json!({"hw:mem_encryption": "ture"})), "hw:mem_encryption must be one of: true, false"),
        (image(json!({"hw_tpm_version": "2"})), "hw_tpm_version must be one of: 1.2, 2.0"),
        (
            specs(json!({"hw:tpm_version": "1.2", "hw:tpm_model": "tpm-crb"})),
            "the TPM model tpm-crb needs the TPM version 2.0",
        ),
    ];
    for (args, reason) in cases {
        assert_eq!(fleet(json!({}), &[json!({})]).shortfall(&small(&args)).reason, reason);
    }
}
