//! Hosts and requests of the size and shape that Nova 2013.1 sends.

use serde_json::json;
use uuid::Uuid;

use crate::harness::{Message, boot, report};

pub fn host_name(number: usize) -> String {
    format!("kvm-{number:05}")
}

pub fn host(number: usize, slots: usize) -> Message {
    let name = host_name(number);
    report(&name, slots)
        .with("version", "2.4")
        .capability("hypervisor_hostname", format!("{name}.example.org"))
        .capability("hypervisor_type", "QEMU")
        .capability("hypervisor_version", 8_002_002)
        .capability("host_ip", format!("10.0.{}.{}", number / 250, number % 250 + 1))
        .capability("supported_instances", json!([["x86_64", "kvm", "hvm"], ["i686", "kvm", "hvm"]]))
}

fn uuid() -> String {
    Uuid::from_u128(fastrand::u128(..)).to_string()
}

/// A request for one instance, from one of a hundred projects.
pub fn request() -> Message {
    let project = format!("{:032x}", fastrand::u8(..100));
    let properties = json!({
        "reservation_id": format!("r-{:08x}", fastrand::u32(..)),
        "project_id": project, "user_id": project, "image_ref": Uuid::max().to_string(),
        "display_name": "web", "os_type": "linux", "architecture": "x86_64", "vm_state": "building",
        "metadata": {"role": "frontend"}, "user_data": "I2Nsb3VkLWNvbmZpZwo=",
    });
    boot(&[&uuid()])
        .flavor("name", "m1.small")
        .flavor("extra_specs", json!({}))
        .spec("instance_properties", properties)
        .spec("image", json!({"id": Uuid::max().to_string(), "properties": {}}))
        .with("version", "2.0")
        .with("args.filter_properties.scheduler_hints", json!({}))
        .with("args.admin_password", "correct-horse")
        .with("_context_request_id", format!("req-{}", uuid()))
        .with("_context_project_id", project.as_str())
        .with("_context_user_id", project.as_str())
        .with("_context_auth_token", uuid())
        .with("_context_roles", json!(["member"]))
        .with("_context_is_admin", false)
        .with("_context_timestamp", "2013-04-04T12:00:00.000000")
}

pub fn requests(count: usize) -> Vec<Message> {
    std::iter::repeat_with(request).take(count).collect()
}
