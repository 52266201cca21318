//! Nova's configuration as oslo.config gathers it: files and folders in order, then `OS_SECTION__OPTION`. A `$name`
//! may refer to any of them, or to a default of Nova's.

use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::error::{Error, Origin};
use super::file::MAX_FILE_MB;
use super::ini::{Expander, Setting};
use super::{nova_conf, read_text};
use crate::model::flag;

const NAMES: [&str; 2] = ["nova", "nova-scheduler"];

/// The defaults of the options that others commonly refer to, apart from those that depend on the machine.
const DEFAULTS: &str = "[DEFAULT]
state_path = /var/lib/nova
instances_path = $state_path/instances
my_block_storage_ip = $my_ip
console_host = $host
control_exchange = nova
default_availability_zone = nova
internal_service_availability_zone = internal
";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    File(PathBuf),
    /// Its `*.conf`, in the order of their names.
    Folder(PathBuf),
}

/// The text of each source. Their lines are numbered on from one to the next.
pub struct Texts(Vec<(Origin, String)>);

/// The options of all sources, of which the last wins.
pub struct Options<'a> {
    texts: &'a Texts,
    settings: &'a [Setting<'a>],
    expander: Expander<'a>,
}

/// The sources that are given, after the default ones of each kind of which none is.
fn with_defaults(given: &[Source], home: Option<&Path>) -> Vec<Source> {
    let own = home.into_iter().flat_map(|home| [home.join(".nova"), home.to_owned()]);
    let folders: Vec<PathBuf> = own.chain(["/etc/nova", "/etc"].map(PathBuf::from)).collect();
    let find = |suffix: &str| {
        let first =
            |name| folders.iter().map(|it| it.join(format!("{name}{suffix}"))).find(|path| path.exists());
        NAMES.map(first).into_iter().flatten()
    };
    let mut sources = Vec::new();
    if !given.iter().any(|source| matches!(source, Source::File(_))) {
        sources.extend(find(".conf").map(Source::File));
    }
    if !given.iter().any(|source| matches!(source, Source::Folder(_))) {
        sources.extend(find(".conf.d").map(Source::Folder));
    }
    sources.extend_from_slice(given);
    sources
}

fn files_of(source: Source) -> Result<Vec<PathBuf>, Error> {
    let folder = match source {
        Source::File(path) => return Ok(vec![path]),
        Source::Folder(path) => path,
    };
    let entries =
        std::fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        entries.map_err(|error| Error::new(&Origin::File(folder.clone()), error))?;
    let is_hidden =
        |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    files.retain(|path| path.extension().is_some_and(|it| it == "conf") && !is_hidden(path));
    files.sort();
    Ok(files)
}

/// The address from which the default route leaves. Nothing is sent.
fn own_address() -> String {
    let address = UdpSocket::bind("0.0.0.0:0")
        .and_then(|socket| socket.connect("192.0.2.0:80").and(socket.local_addr()));
    address.map_or("127.0.0.1".into(), |address| address.ip().to_string())
}

impl Texts {
    pub fn read(given: &[Source], variables: &[(String, String)]) -> Result<Self, Error> {
        let home = variables.iter().find(|(name, _)| name == "HOME").map(|(_, path)| Path::new(path));
        let mut texts = Vec::new();
        for source in with_defaults(given, home) {
            for path in files_of(source)? {
                let text = read_text(&path, "a settings file", MAX_FILE_MB)?;
                texts.push((Origin::File(path), text));
            }
        }
        if texts.is_empty() {
            return Err(Error::new(
                &Origin::Flag("--config-file"),
                "give one, since /etc/nova has no nova.conf",
            ));
        }
        for (name, value) in variables {
            if let Some((section, option)) = name.strip_prefix("OS_").and_then(|name| name.split_once("__"))
                && !section.is_empty()
                && !option.is_empty()
            {
                let (option, value) = (option.to_lowercase(), value.replace('\n', "\n "));
                texts.push((Origin::Variable(name.clone()), format!("[{section}]\n{option} = {value}")));
            }
        }
        let mut defaults = format!("{DEFAULTS}host = {}\n", sysinfo::System::host_name().unwrap_or_default());
        let sets_address = |text: &str| text.lines().any(|line| line.starts_with("my_ip"));
        if texts.iter().any(|(_, text)| text.contains("my_ip"))
            && !texts.iter().any(|(_, text)| sets_address(text))
        {
            defaults += &format!("my_ip = {}\n", own_address());
        }
        texts.insert(0, (Origin::Default, defaults));
        Ok(Self(texts))
    }

    pub fn parse(&self) -> Result<Vec<Setting<'_>>, Error> {
        let (mut all, mut before) = (Vec::new(), 0);
        for (_, text) in &self.0 {
            let settings = nova_conf::parse(text)
                .map_err(|(line, problem)| Error::new(&self.origin(before + line), problem))?;
            for mut setting in settings {
                (setting.line, setting.section_line) = (setting.line + before, setting.section_line + before);
                all.push(setting);
            }
            before += text.lines().count();
        }
        Ok(all)
    }

    pub fn origin(&self, mut line: usize) -> Origin {
        for (origin, text) in &self.0 {
            match (line.checked_sub(text.lines().count()).filter(|&rest| rest > 0), origin) {
                (Some(rest), _) => line = rest,
                (None, Origin::File(path)) => return Origin::Line(path.clone(), line),
                (None, origin) => return origin.clone(),
            }
        }
        Origin::Default
    }
}

impl<'a> Options<'a> {
    pub fn new(texts: &'a Texts, settings: &'a [Setting<'a>]) -> Self {
        Self { texts, settings, expander: Expander::new(settings) }
    }

    fn each(&self, section: &str, name: &str) -> impl Iterator<Item = &'a Setting<'a>> {
        let is_it = move |it: &&Setting| {
            it.section.eq_ignore_ascii_case(section) && it.name.replace('-', "_").eq_ignore_ascii_case(name)
        };
        self.settings.iter().filter(is_it)
    }

    /// Blames the last line that sets an option.
    pub fn error(&self, section: &str, name: &str, problem: impl std::fmt::Display) -> Error {
        let origin = self.each(section, name).last().map_or(Origin::Default, |it| self.texts.origin(it.line));
        Error::at(&origin, format_args!("{section}.{name}"), problem)
    }

    fn expand(&mut self, setting: &Setting) -> Result<String, Error> {
        let lines = self
            .expander
            .expand(setting)
            .map_err(|(line, problem)| Error::new(&self.texts.origin(line), problem))?;
        Ok(Vec::from_iter(lines.into_iter().map(|(_, text)| text)).join("\n"))
    }

    /// `None` if it is not set, or is empty.
    pub fn text(&mut self, section: &str, name: &str) -> Result<Option<String>, Error> {
        let text = self.each(section, name).last().map(|setting| self.expand(setting)).transpose()?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    /// The entries of a list between commas.
    pub fn list(&mut self, section: &str, name: &str, default: &str) -> Result<Vec<String>, Error> {
        Ok(entries(&self.text(section, name)?.unwrap_or(default.into())).collect())
    }

    /// The entries of an option that may be repeated.
    pub fn repeated(&mut self, section: &str, name: &str) -> Result<Vec<String>, Error> {
        let settings: Vec<_> = self.each(section, name).collect();
        let texts: Vec<String> =
            settings.into_iter().map(|setting| self.expand(setting)).collect::<Result<_, _>>()?;
        Ok(texts.iter().flat_map(|text| entries(text)).collect())
    }

    /// Off, unless it is set.
    pub fn flag(&mut self, section: &str, name: &str) -> Result<bool, Error> {
        let Some(text) = self.text(section, name)? else { return Ok(false) };
        flag(&text).ok_or_else(|| self.error(section, name, "must be true or false"))
    }

    pub fn number<T: FromStr>(&mut self, section: &str, name: &str, default: T) -> Result<T, Error> {
        let Some(text) = self.text(section, name)? else { return Ok(default) };
        text.parse().map_err(|_| self.error(section, name, "is not a number that this option can have"))
    }
}

fn entries(text: &str) -> impl Iterator<Item = String> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(String::from)
}
