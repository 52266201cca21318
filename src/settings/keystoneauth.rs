//! A section of `nova.conf` that says how to log in to Keystone, and which service to find there.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use super::error::Error;
use super::oslo::Options;
use crate::openstack::{Endpoint, Login, Tls};

/// Nova would wait for ever.
const DEFAULT_TIMEOUT_S: f64 = 60.0;

pub fn read(options: &mut Options, section: &'static str, service_type: &str) -> Result<Endpoint, Error> {
    let login_section = options.text(section, "auth_section")?.unwrap_or(section.into());
    let timeout = Duration::try_from_secs_f64(options.number(section, "timeout", DEFAULT_TIMEOUT_S)?).ok();
    let mut path = |name| options.text(section, name).map(|path| path.map(PathBuf::from));
    let (ca_file, cert_file, key_file) = (path("cafile")?, path("certfile")?, path("keyfile")?);
    let interfaces = options.list(section, "valid_interfaces", "internal,public")?;
    let mut account = Account { options, section: &login_section };
    let (login, endpoint) = (account.login()?, account.url("endpoint")?);
    Ok(Endpoint {
        section,
        login,
        url: Account { options, section }.url("endpoint_override")?.or(endpoint),
        service_type: options.text(section, "service_type")?.unwrap_or(service_type.into()),
        service_name: options.text(section, "service_name")?,
        region: options.text(section, "region_name")?,
        interfaces: interfaces.iter().map(|name| name.trim_end_matches("URL").into()).collect(),
        tls: Tls { ca_file, cert_file, key_file, is_insecure: options.flag(section, "insecure")? },
        timeout: timeout
            .filter(|it| !it.is_zero())
            .ok_or_else(|| options.error(section, "timeout", "must be above 0"))?,
    })
}

struct Account<'o, 'a> {
    options: &'o mut Options<'a>,
    section: &'o str,
}

impl Account<'_, '_> {
    /// The first of these options that is set. The later ones are older names.
    fn text(&mut self, names: &[&str]) -> Result<Option<String>, Error> {
        names.iter().find_map(|name| self.options.text(self.section, name).transpose()).transpose()
    }

    fn required(&mut self, names: &[&str]) -> Result<String, Error> {
        self.text(names)?
            .ok_or_else(|| self.options.error(self.section, names[0], "is missing, and auth_type needs it"))
    }

    fn url(&mut self, name: &str) -> Result<Option<String>, Error> {
        let is_http =
            |text: &str| url::Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
        match self.text(&[name])? {
            Some(text) if !is_http(&text) => {
                Err(self.options.error(self.section, name, "must be an http or https URL"))
            }
            text => Ok(text),
        }
    }

    fn login(&mut self) -> Result<Login, Error> {
        let auth = match self.text(&["auth_type", "auth_plugin"])?.map(|name| name.to_lowercase()).as_deref()
        {
            None => return Ok(Login::Unset),
            Some("none") => return Ok(Login::Token("notused".into())),
            Some("admin_token") => return self.required(&["token"]).map(Login::Token),
            Some("password" | "v3password") => {
                let mut user = self.user()?;
                user["password"] = self.required(&["password"])?.into();
                let identity = json!({"methods": ["password"], "password": {"user": user}});
                self.scope()?.map_or(
                    json!({"identity": identity}),
                    |scope| json!({"identity": identity, "scope": scope}),
                )
            }
            Some("v3applicationcredential") => {
                let mut credential = match self.text(&["application_credential_id"])? {
                    Some(id) => json!({"id": id}),
                    None => {
                        json!({"name": self.required(&["application_credential_name"])?, "user": self.user()?})
                    }
                };
                credential["secret"] = self.required(&["application_credential_secret"])?.into();
                json!({"identity": {"methods": ["application_credential"], "application_credential": credential}})
            }
            Some(_) => {
                let problem = "must be password, v3password, v3applicationcredential, admin_token or none";
                return Err(self.options.error(self.section, "auth_type", problem));
            }
        };
        self.required(&["auth_url"])?;
        Ok(Login::Keystone { auth_url: self.url("auth_url")?.unwrap_or_default(), auth })
    }

    fn user(&mut self) -> Result<Value, Error> {
        match self.text(&["user_id"])? {
            Some(id) => Ok(json!({"id": id})),
            None => Ok(
                json!({"name": self.required(&["username", "user_name"])?, "domain": self.domain_of("user")?}),
            ),
        }
    }

    fn scope(&mut self) -> Result<Option<Value>, Error> {
        if let Some(id) = self.text(&["project_id", "tenant_id"])? {
            return Ok(Some(json!({"project": {"id": id}})));
        }
        if let Some(name) = self.text(&["project_name", "tenant_name"])? {
            return Ok(Some(json!({"project": {"name": name, "domain": self.domain_of("project")?}})));
        }
        if let Some(id) = self.text(&["trust_id"])? {
            return Ok(Some(json!({"OS-TRUST:trust": {"id": id}})));
        }
        if self.text(&["system_scope"])?.is_some() {
            return Ok(Some(json!({"system": {"all": true}})));
        }
        Ok(self.named("domain")?.map(|domain| json!({"domain": domain})))
    }

    fn domain_of(&mut self, what: &str) -> Result<Value, Error> {
        let domain = self.named(&format!("{what}_domain"))?.or(self.named("default_domain")?);
        domain.ok_or_else(|| {
            self.options.error(self.section, &format!("{what}_domain_name"), "is missing, and so is its id")
        })
    }

    /// What `PREFIX_id` or `PREFIX_name` names.
    fn named(&mut self, prefix: &str) -> Result<Option<Value>, Error> {
        let id = self.text(&[&format!("{prefix}_id")])?.map(|id| json!({"id": id}));
        Ok(id.or(self.text(&[&format!("{prefix}_name")])?.map(|name| json!({"name": name}))))
    }
}
