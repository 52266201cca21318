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
    /// The line of the section's header.
    pub section_line: usize,
    pub name: &'a str,
    pub value: String,
}

impl Setting<'_> {
    /// The value's lines, each with its number in the file.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        (self.line..).zip(self.value.split('\n'))
    }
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
            section = Some((name.ok_or((line, "expected `[section]`, alone on its line"))?, line));
            continue;
        }
        let pair = text.split_once(['=', ':']).filter(|(name, _)| !name.is_empty());
        let (name, value) = pair.ok_or((line, "expected `name = value`, `[section]` or a comment"))?;
        let (section, section_line) =
            section.ok_or((line, "this option is outside any section; put `[DEFAULT]` above it"))?;
        settings.push(Setting {
            line,
            section,
            section_line,
            name: name.trim_end(),
            value: unquoted(value.trim()).into(),
        });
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
    values: HashMap<String, &'a Setting<'a>>,
    budget_bytes: usize,
}

impl<'a> Expander<'a> {
    pub fn new(settings: &'a [Setting<'a>]) -> Self {
        let entry = |it: &'a Setting<'a>| (format!("{}.{}", it.section, it.name).to_lowercase(), it);
        Self { values: settings.iter().map(entry).collect(), budget_bytes: MAX_EXPANSION_BYTES }
    }

    /// Each line of the value, expanded, with its number in the file.
    pub fn expand(&mut self, setting: &Setting) -> Result<Vec<(usize, String)>, Fault> {
        self.expand_lines(setting, 0)
    }

    fn expand_lines(&mut self, setting: &Setting, depth: usize) -> Result<Vec<(usize, String)>, Fault> {
        let expand = |(line, text)| Ok((line, self.expand_line(setting.section, line, text, depth)?));
        setting.lines().map(expand).collect()
    }

    fn expand_line(&mut self, section: &str, line: usize, text: &str, depth: usize) -> Result<String, Fault> {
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
            let in_section = |home| self.values.get(&format!("{home}.{name}").to_lowercase()).copied();
            let target = in_section(home).or_else(|| in_section("default")).ok_or((
                line,
                "a `$` refers to an option that this file does not set; write `$$` for a plain `$`",
            ))?;
            let left = self.budget_bytes.checked_sub(target.value.len() + REFERENCE_BYTES);
            self.budget_bytes = left
                .filter(|_| depth < MAX_DEPTH)
                .ok_or((line, "its `$` references form a cycle, or are too many"))?;
            let lines = self.expand_lines(target, depth + 1)?.into_iter().map(|(_, text)| text);
            expanded.push_str(&Vec::from_iter(lines).join("\n"));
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
