//! The launch arguments of a build: what its host needs, and no spec has.

use bytes::Bytes;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::fields::Fields;
use super::forward::{child, public_context, with_members};
use super::json::Members;
use crate::model::Name;

/// The object that holds an argument.
#[derive(Clone, Copy)]
enum Parent {
    Args,
    RequestSpec,
    InstanceProperties,
}

#[derive(Clone, Copy, PartialEq)]
enum Secrecy {
    Secret,
    /// It is kept in the clear only as part of a whole message that must be sent later.
    Sensitive,
    Open,
}

#[derive(Clone, Copy)]
struct Argument {
    parent: Parent,
    key: &'static str,
    secrecy: Secrecy,
}

const ARGUMENTS: [Argument; 10] = {
    use Parent::*;
    use Secrecy::*;
    const fn argument(parent: Parent, key: &'static str, secrecy: Secrecy) -> Argument {
        Argument { parent, key, secrecy }
    }
    [
        argument(Args, "admin_password", Secret),
        argument(Args, "injected_files", Secret),
        argument(RequestSpec, "block_device_mapping", Secret),
        argument(InstanceProperties, "user_data", Secret),
        argument(InstanceProperties, "metadata", Secret),
        argument(InstanceProperties, "system_metadata", Secret),
        argument(Args, "requested_networks", Open),
        argument(InstanceProperties, "key_data", Sensitive),
        argument(InstanceProperties, "key_name", Open),
        argument(InstanceProperties, "hostname", Open),
    ]
};

/// The arguments that one message gives. They may be secret, and so have no `Debug`.
#[derive(Default)]
pub struct LaunchArguments(Vec<(Argument, Box<RawValue>)>);

impl LaunchArguments {
    /// Reads a body that [`read_request`](super::read_request) has accepted.
    pub fn of_message(body: &[u8]) -> Self {
        with_members(body, |message| {
            let args = child(message, "args");
            let spec = child(&args, "request_spec");
            let properties = child(&spec, "instance_properties");
            Self::find(|parent| match parent {
                Parent::Args => &args,
                Parent::RequestSpec => &spec,
                Parent::InstanceProperties => &properties,
            })
        })
    }

    /// Reads what [`Self::to_text`] wrote.
    pub fn of_text(text: &[u8]) -> Self {
        with_members(text, |members| Self::find(|_| members))
    }

    fn find<'a>(members_of: impl Fn(Parent) -> &'a Members<'a>) -> Self {
        let given = |argument: Argument| {
            let value = members_of(argument.parent).get(argument.key)?;
            (!matches!(value.get(), "\"\"" | "[]" | "{}")).then(|| (argument, value.to_owned()))
        };
        Self(ARGUMENTS.into_iter().filter_map(given).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> Vec<Name> {
        self.0.iter().map(|(argument, _)| argument.key.into()).collect()
    }

    /// Takes out those that a build's record may hold only sealed.
    pub fn take_sensitive(&mut self) -> Self {
        Self(self.0.extract_if(.., |(argument, _)| argument.secrecy != Secrecy::Open).collect())
    }

    pub fn to_text(&self) -> Bytes {
        let add = |fields: Fields, (argument, value): &(Argument, _)| fields.with(argument.key, value);
        self.0.iter().fold(Fields::default(), add).into_body()
    }

    /// Puts each in its place in the `args` of a build.
    pub(super) fn add_to(&self, args: &mut Value) {
        for (argument, value) in &self.0 {
            let pointer = match argument.parent {
                Parent::Args => "",
                Parent::RequestSpec => "/request_spec",
                Parent::InstanceProperties => "/request_spec/instance_properties",
            };
            let parent: Option<&mut Map<_, _>> = args.pointer_mut(pointer).and_then(Value::as_object_mut);
            if let (Some(parent), Ok(value)) = (parent, serde_json::from_str(value.get())) {
                parent.insert(argument.key.to_owned(), value);
            }
        }
    }
}

/// A message without its credentials and without the arguments that no host is sent, for a zone that has no key
/// to seal it with. The error names a field that may be a secret, and that the instances cannot do without.
pub fn without_secrets(body: &[u8]) -> Result<Bytes, &'static str> {
    let given = LaunchArguments::of_message(body).0;
    if let Some((argument, _)) = given.iter().find(|(argument, _)| argument.secrecy == Secrecy::Secret) {
        return Err(argument.key);
    }
    with_members(body, |message| {
        let args = child(message, "args");
        let filters = Fields::without(&child(&args, "filter_properties"), &["context", "request_spec"]);
        let args = Fields::copy(&args, |key| {
            matches!(key, "request_spec" | "requested_networks" | "availability_zone")
        })
        .with_object("filter_properties", &filters);
        Ok(public_context(message).with_object("args", &args).into_body())
    })
}
