//! The syntax of `nova.conf`, as oslo.config reads it.
//!
//! INI libraries differ from it where it matters: they take `#` or `;` in a password for a comment
//! and `\` for an escape, or do not continue a value on an indented line, or keep no line numbers.

use std::collections::HashMap;

/// References may nest this deep, which also ends a cycle.
const MAX_DEPTH: usize = 16;

/// What the references of one file may expand to, at a least cost for each.
const MAX_EXPANSION_BYTES: usize = 64 << 20;
const REFERENCE_BYTES: usize = 1 << 10;

/// A fault and its line. It never quotes the line, which may hold a password.
pub type Fault = (usize, &'static str);

/// One `name = value`. The lines of a continued value are joined by line breaks.
pub struct Setting<'a> {
    pub line: usize,
    pub section: &'a str,
    pub name: &'a str,
    pub value: String,
}

pub fn parse(text: &str) -> Result<Vec<Setting<'_>>, Fault> {
    let mut settings: Vec<Setting> = Vec::new();
    let mut section = None;
    let mut may_continue = false;
    for (line, text) in (1..).zip(text.lines().map(str::trim_end)) {
        let content = text.trim_start();
        let is_indented = content.len() < text.len();
        if let Some(last) = settings.last_mut().filter(|_| is_indented && may_continue) {
            last.value.extend(["\n", content]);
            continue;
        }
        may_continue = false;
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        if is_indented {
            return Err((line, "this line is indented, but follows no value that it could continue"));
        }
        if let Some(rest) = text.strip_prefix('[') {
            let name = rest.strip_suffix(']').map(str::trim).filter(|name| !name.is_empty());
            section = Some(name.ok_or((line, "expected `[section]`, alone on its line"))?);
            continue;
        }
        let pair = text.split_once(['=', ':']).filter(|(name, _)| !name.is_empty());
        let (name, value) = pair.ok_or((line, "expected `name = value`, `[section]` or a comment"))?;
        let section =
            section.ok_or((line, "this option is outside any section; put `[DEFAULT]` above it"))?;
        settings.push(Setting { line, section, name: name.trim_end(), value: unquoted(value.trim()).into() });
        may_continue = true;
    }
    Ok(settings)
}

fn unquoted(value: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(value)
}

/// Replaces `$name`, `${name}` and `${section.name}` by what the file sets them to.
pub struct Expander<'a> {
    /// By `section.name`, in lower case.
    values: HashMap<String, &'a str>,
    budget_bytes: usize,
}

impl<'a> Expander<'a> {
    pub fn new(settings: &'a [Setting]) -> Self {
        let entry = |it: &'a Setting| (format!("{}.{}", it.section, it.name).to_lowercase(), &*it.value);
        Self { values: settings.iter().map(entry).collect(), budget_bytes: MAX_EXPANSION_BYTES }
    }

    pub fn expand(&mut self, setting: &Setting) -> Result<String, Fault> {
        self.expand_within(setting.section, &setting.value, 0).map_err(|problem| (setting.line, problem))
    }

    fn expand_within(&mut self, section: &str, text: &str, depth: usize) -> Result<String, &'static str> {
        let text = text.replace("\\$", "$$");
        let (mut expanded, mut rest) = (String::new(), text.as_str());
        while let Some((before, after)) = rest.split_once('$') {
            expanded.push_str(before);
            let Some((name, after)) = reference(after) else {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            };
            let (home, name) = name.split_once('.').unwrap_or((section, name));
            let in_section = |home| Some((home, *self.values.get(&format!("{home}.{name}").to_lowercase())?));
            let (home, value) = in_section(home)
                .or_else(|| in_section("default"))
                .ok_or("a `$` refers to an option that this file does not set; write `$$` for a plain `$`")?;
            let left = self.budget_bytes.checked_sub(value.len() + REFERENCE_BYTES);
            self.budget_bytes = left
                .filter(|_| depth < MAX_DEPTH)
                .ok_or("its `$` references form a cycle, or are too many")?;
            expanded.push_str(&self.expand_within(home, value, depth + 1)?);
            rest = after;
        }
        Ok(expanded + rest)
    }
}

/// Splits the text after a `$` into the name that it refers to and the rest.
fn reference(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_prefix('{');
    let start = inner.unwrap_or(text);
    let end = start.find(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c));
    let (name, rest) = start.split_at(end.unwrap_or(start.len()));
    let rest = if inner.is_some() { rest.strip_prefix('}')? } else { rest };
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_').then_some((name, rest))
}
