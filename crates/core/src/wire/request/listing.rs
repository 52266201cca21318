//! `get_all`: which instances a caller asks for, and which of them it may see.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::json;

use super::Origin;
use crate::api::GetAll;
use crate::model::{ErrorClass, Name};
use crate::wire::field_error::FieldError;
use crate::wire::limits::MAX_PAGE_INSTANCES;

/// A call for one page of instances. An instance must meet every filter that is given.
#[derive(Debug, Clone, PartialEq)]
pub struct Listing {
    pub scope: Scope,
    pub reservation: Option<Name>,
    pub project: Option<Name>,
    pub fixed_ip: Option<IpAddr>,
    pub host: Option<Name>,
    pub name: Option<Name>,
    pub state: Option<Name>,
    pub flavor: Option<Name>,
    pub group: Option<Name>,
    pub in_any_group: bool,
    /// Any instance will do if it is empty.
    pub instances: BTreeSet<Name>,
    pub includes_failed: bool,
    pub recurses: bool,
    /// The most instances in the page, which is at least 1.
    pub limit: usize,
    /// The page holds only ids after this one.
    pub marker: Option<Name>,
}

/// What a caller may see.
#[derive(Debug, Clone, PartialEq)]
pub enum Scope {
    All,
    Project(Name),
    /// The caller has no project.
    User(Name),
}

impl Listing {
    pub(in crate::wire) fn read(origin: &Origin<'_>) -> Result<Self, FieldError> {
        let args: GetAll = origin.args()?;
        let fixed_ip = args.fixed_ip.map(|text| text.trim().parse()).transpose();
        let limit = args.limit.and_then(|limit| usize::try_from(limit).ok()).filter(|&limit| limit > 0);
        Ok(Self {
            scope: Scope::of(origin, args.project_id.as_deref())?,
            // One boot may have been spread over any zones.
            recurses: args.recurse_zones || args.reservation_id.is_some(),
            reservation: args.reservation_id,
            project: args.project_id,
            fixed_ip: fixed_ip.map_err(|_| FieldError::at("args.fixed_ip", "must be an IP address"))?,
            host: args.host,
            name: args.name,
            state: args.state,
            flavor: args.flavor,
            group: args.group,
            in_any_group: args.in_any_group,
            instances: args.instance_uuids.into_iter().collect(),
            includes_failed: args.include_failed,
            limit: limit.map_or(MAX_PAGE_INSTANCES, |limit| limit.min(MAX_PAGE_INSTANCES)),
            marker: args.marker,
        })
    }

    /// The same call for a child, with the caller's own rights and no more.
    pub fn for_child(&self) -> Vec<u8> {
        let mut call = json!({"method": "get_all", "args": {
            "reservation_id": self.reservation, "project_id": self.project, "fixed_ip": self.fixed_ip,
            "host": self.host, "recurse_zones": true, "limit": self.limit, "marker": self.marker,
            "name": self.name, "state": self.state, "flavor": self.flavor, "group": self.group,
            "in_any_group": self.in_any_group, "instance_uuids": self.instances,
            "include_failed": self.includes_failed,
        }});
        match &self.scope {
            Scope::All => call["_context_is_admin"] = json!(true),
            Scope::Project(project) => call["_context_project_id"] = json!(project),
            Scope::User(user) => call["_context_user_id"] = json!(user),
        }
        call.to_string().into()
    }
}

impl Scope {
    fn of(origin: &Origin<'_>, wanted_project: Option<&str>) -> Result<Self, FieldError> {
        let refused =
            |field, problem| Err(FieldError::at(field, problem).with_class(ErrorClass::AdminRequired));
        match (origin.project, origin.user) {
            _ if origin.is_admin => Ok(Self::All),
            (own, _) if wanted_project.is_some() && wanted_project != own => {
                refused("args.project_id", "only an admin may list another project")
            }
            (Some(project), _) => Ok(Self::Project(project.into())),
            (None, Some(user)) => Ok(Self::User(user.into())),
            (None, None) => {
                refused("_context_project_id", "is missing, and only an admin may list all projects")
            }
        }
    }
}
