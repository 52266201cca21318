//! The arguments of the methods other than builds. Each reads the body a second time for its own,
//! so that a build pays nothing for them.

use serde::Deserialize;

use super::size::InstanceType;
use super::{Args, ImageSpec, InstanceProperties, Origin, derived_id, topic};
use crate::ledger::{Cause, Meant, Position};
use crate::model::{Access, COMPUTE, Journey, Name, Request, plain_id, scoped_id};
use crate::wire::field_error::FieldError;
use crate::wire::json::{self, Members, Object};
use crate::wire::scalar::{Flag, Id, Label, names};

/// A body's `args`, read on demand.
struct Arguments<'a>(Members<'a>);

/// Who and where an `instance` argument says that the instance is.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Identity {
    uuid: Label,
    host: Label,
}

impl<'a> Arguments<'a> {
    fn of(origin: &Origin<'a>) -> Result<Self, FieldError> {
        Self(json::parse(origin.text)?).get_at("", "args").map(Self)
    }

    fn get<T: Deserialize<'a> + Default>(&self, key: &str) -> Result<T, FieldError> {
        self.get_at("args.", key)
    }

    fn get_at<T: Deserialize<'a> + Default>(&self, prefix: &str, key: &str) -> Result<T, FieldError> {
        let value = self.0.get(key).map(|value| json::parse(value.get())).transpose();
        value.map(Option::unwrap_or_default).map_err(|error| error.under(&format!("{prefix}{key}")))
    }

    fn name(&self, key: &str) -> Result<Option<Name>, FieldError> {
        self.get(key).map(|Label(name)| name)
    }

    fn object<T: Deserialize<'a> + Default>(&self, key: &str) -> Result<Option<T>, FieldError> {
        self.get(key).map(|Object(object)| object)
    }

    /// The flavor within an `instance` argument, with its name and extra specs, or else its bare sizes.
    fn flavor_of_instance(&self) -> Result<Option<InstanceType<'a>>, FieldError> {
        let Object(nested) = Self(self.get("instance")?).get_at("args.instance.", "instance_type")?;
        Ok(nested.filter(InstanceType::has_size).or(self.object("instance")?.filter(InstanceType::has_size)))
    }

    /// The id of what a call on this topic is about: an instance, or else `volume_id` or the like.
    fn subject(&self, topic: &str) -> Result<Option<Name>, FieldError> {
        if topic != COMPUTE {
            return self.name(&format!("{topic}_id"));
        }
        let row: Identity = self.object("instance")?.unwrap_or_default();
        Ok(row.uuid.0.or(self.name("instance_uuid")?).or(self.name("instance_id")?))
    }
}

impl<'a> Args<'a> {
    /// Reads `prep_resize`, or with `is_live`, `live_migration`.
    pub fn moved(mut self, origin: &Origin<'a>, is_live: bool) -> Result<Request, FieldError> {
        let args = Arguments::of(origin)?;
        let id = args
            .subject(COMPUTE)?
            .ok_or_else(|| FieldError::at("args.instance", "is missing, or has no uuid"))?;
        let mut spec = self.request_spec.or_empty();
        let flavor = match is_live {
            true => args.flavor_of_instance()?,
            false => args.object("instance_type")?.or(spec.instance_type.0),
        };
        let has_size = flavor.as_ref().is_some_and(InstanceType::has_size);
        // Only generation A, which sends no record of the instance, may leave out the new size.
        if !is_live && !has_size && (flavor.is_some() || args.0.get("instance").is_some()) {
            return Err(FieldError::missing("args.instance_type.memory_mb"));
        }
        let journey = Journey {
            is_live,
            has_size,
            source: args.object::<Identity>("instance")?.and_then(|row| row.host.0),
            destination: if is_live { args.name("dest")? } else { None },
            ignores_spec: args.get::<Flag>("ignore_spec")?.0 == Some(true),
            dropped_specs: args.get::<Option<Vec<Id>>>("drop_extra_specs")?.map(names),
            is_together: is_live && args.get::<Flag>("together")?.0 == Some(true),
            companions: Vec::new(),
        };
        spec.instance_type = Object(Some(flavor.unwrap_or_else(InstanceType::empty)));
        spec.instance_uuids = Some(vec![Id(id)]);
        spec.image = Object(args.object::<ImageSpec<'a>>("image")?.or(spec.image.0));
        spec.instance_properties =
            Object(args.object::<InstanceProperties<'a>>("instance")?.or(spec.instance_properties.0));
        (self.request_spec, self.topic) = (Object(Some(spec)), Default::default());
        // The context is that of whoever moves the instance, who need not be its owner.
        let request = self.request(&Origin { project: None, user: None, is_admin: false, ..*origin }, 1)?;
        Ok(Request { journey: Some(Box::new(journey)), access: origin.access.clone(), ..request })
    }

    /// A call to pass on to a host of its topic. Its size depends on the settings, and is left out.
    pub fn routed(self, origin: &Origin<'a>, default_topic: &str) -> Result<Request, FieldError> {
        let topic =
            topic(self.topic.get().or(Some(default_topic))).map_err(|error| error.under("args.topic"))?;
        if topic.contains('.') {
            // Otherwise `<topic>.<host>` could be the key of another topic's host.
            return Err(FieldError::at("args.topic", "must not hold a dot"));
        }
        let subject = Arguments::of(origin)?.subject(&topic)?;
        Ok(Request {
            names_subject: subject.is_some(),
            instances: vec![scoped_id(&topic, subject.unwrap_or_else(|| derived_id(origin.key, 0)))],
            topic,
            min_count: 1,
            project_id: origin.project.map(Name::from),
            access: origin.access.clone(),
            availability_zone: self.availability_zone.0,
            ..Request::default()
        })
    }

    /// What `release_instance` names, and the one host on which to release it, if any.
    pub fn released(self, origin: &Origin<'a>) -> Result<(Name, Option<Name>), FieldError> {
        let args = Arguments::of(origin)?;
        let topic = topic(self.topic.get()).map_err(|error| error.under("args.topic"))?;
        let id = self.instance().or_else(|missing| args.subject(&topic)?.ok_or(missing))?;
        Ok((scoped_id(&topic, id), args.name("host")?))
    }

    /// Reads `release_instance`. Only an instance has an owner to check.
    pub fn release(self, origin: &Origin<'a>) -> Result<Cause, FieldError> {
        let (instance, host) = self.released(origin)?;
        let access = if plain_id(&instance) == &*instance { origin.access.clone() } else { Access::All };
        let meant = match Arguments::of(origin)?.name("position")?.map(|text| text.parse()) {
            None => Meant::Unnamed,
            Some(Ok(position)) => Meant::UpTo(position),
            Some(Err(_)) => {
                return Err(FieldError::at("args.position", "must be that of the instance's cast"));
            }
        };
        Ok(Cause::Release { instance, host, access, meant })
    }

    /// Reads `instance_deleted`.
    pub fn deleted(self, origin: &Origin<'a>) -> Result<Cause, FieldError> {
        let (instance, host) = self.released(origin)?;
        let host = host.ok_or_else(|| FieldError::missing("args.host"))?;
        // With its epoch, a position is beyond the range of an amount.
        let position =
            Arguments::of(origin)?.name("position")?.and_then(|text| text.parse::<Position>().ok());
        let position =
            position.ok_or_else(|| FieldError::at("args.position", "must be that of the delete's cast"))?;
        Ok(Cause::Deleted { instance, host, position })
    }
}

/// Reads the argument `host`.
pub fn host(origin: &Origin<'_>) -> Result<Name, FieldError> {
    Arguments::of(origin)?.name("host")?.ok_or_else(|| FieldError::missing("args.host"))
}
