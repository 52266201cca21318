//! What can be kept of a `create_lease`, or of a build that waits, in a zone that has no key to seal it with.

use bytes::Bytes;

use crate::wire::fields::Fields;
use crate::wire::forward::{child, public_context, with_members};
use crate::wire::json::Members;

/// The message without its credentials and without the arguments that no host is sent. The error
/// names a field that may be a secret, and that the instances cannot do without.
pub fn without_secrets(body: &[u8]) -> Result<Bytes, &'static str> {
    with_members(body, |message| {
        let args = child(message, "args");
        let spec = child(&args, "request_spec");
        let properties = child(&spec, "instance_properties");
        let private: [(&Members<'_>, _); 6] = [
            (&args, "admin_password"),
            (&args, "injected_files"),
            (&spec, "block_device_mapping"),
            (&properties, "user_data"),
            (&properties, "metadata"),
            (&properties, "system_metadata"),
        ];
        let is_given = |(parent, key): &(&Members<'_>, &str)| {
            parent.get(key).is_some_and(|value| !matches!(value.get(), "\"\"" | "[]" | "{}"))
        };
        if let Some((_, key)) = private.into_iter().find(is_given) {
            return Err(key);
        }
        let filters = Fields::without(&child(&args, "filter_properties"), &["context", "request_spec"]);
        let args = Fields::copy(&args, |key| {
            matches!(key, "request_spec" | "requested_networks" | "availability_zone")
        })
        .with_object("filter_properties", &filters);
        Ok(public_context(message).with_object("args", &args).into_body())
    })
}
