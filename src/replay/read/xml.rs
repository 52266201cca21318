//! XML elements whose errors name their file and line.

use std::fmt;

use roxmltree::{Document, Node};

use crate::replay::source::Source;
use crate::replay::values::{Parsed, shown};
use crate::settings::Error;

/// LWF nests eight deep. The parser recurses, so it is never shown much more.
const MAX_DEPTH: usize = 64;

pub fn parse(source: &Source) -> Result<Document<'_>, Error> {
    // XML allows nothing before its declaration, but an editor's blank line does no harm.
    let text = source.text.trim_start();
    let line_of = |text_line: usize| text_line + lines_before(source, text);
    if let Some(at) = too_deep(text) {
        let line = line_of(text[..at].split('\n').count());
        return Err(source.error_at(line, format_args!("elements may nest {MAX_DEPTH} deep")));
    }
    Document::parse(text).map_err(|error| {
        let line = match error {
            roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => {
                text.lines().count()
            }
            _ => error.pos().row as usize,
        };
        source.error_at(line_of(line), format_args!("not valid XML: {error}"))
    })
}

fn lines_before(source: &Source, rest: &str) -> usize {
    source.text[..source.text.len() - rest.len()].matches('\n').count()
}

/// The offset of the first element that is nested too deep.
fn too_deep(text: &str) -> Option<usize> {
    let (mut depth, mut at) = (0_usize, 0);
    loop {
        at += text[at..].find('<')?;
        let rest = &text[at..];
        let opaque = [("<!--", "-->"), ("<![CDATA[", "]]>"), ("<?", "?>")];
        if let Some((open, close)) = opaque.iter().find(|(open, _)| rest.starts_with(open)) {
            at += open.len() + rest[open.len()..].find(close)?;
            continue;
        }
        let mut quote = None;
        let end = rest.bytes().position(|byte| {
            match (quote, byte) {
                (None, b'"' | b'\'') => quote = Some(byte),
                (Some(open), _) if open == byte => quote = None,
                _ => {}
            }
            quote.is_none() && byte == b'>'
        })?;
        if rest.starts_with("</") {
            depth = depth.saturating_sub(1);
        } else if !rest[..end].ends_with('/') {
            depth += 1;
        }
        if depth > MAX_DEPTH {
            return Some(at);
        }
        at += end;
    }
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    node: Node<'a, 'a>,
    source: &'a Source,
}

impl<'a> Element<'a> {
    pub fn root(document: &'a Document<'a>, source: &'a Source, name: &str) -> Result<Self, Error> {
        let root = Self { node: document.root_element(), source };
        if root.is(name) { Ok(root) } else { Err(root.error(format_args!("expected <{name}> in its place"))) }
    }

    fn is(self, name: &str) -> bool {
        self.node.tag_name().name().eq_ignore_ascii_case(name)
    }

    fn elements(self) -> impl Iterator<Item = Self> {
        self.node.children().filter(Node::is_element).map(move |node| Self { node, ..self })
    }

    /// The children of these names, one or none of each. Any other is an error, since a misspelt
    /// `<deadline>` would otherwise change the lease in silence.
    pub fn parts<const N: usize>(self, names: [&str; N]) -> Result<[Option<Self>; N], Error> {
        let mut parts = [None; N];
        for child in self.elements() {
            let at = names.iter().position(|name| child.is(name)).ok_or_else(|| child.unexpected(&names))?;
            if parts[at].replace(child).is_some() {
                return Err(child.error("it is given twice"));
            }
        }
        Ok(parts)
    }

    /// The children, which must all have this name.
    pub fn list(self, name: &str) -> impl Iterator<Item = Result<Self, Error>> {
        self.list_beside(name, &[])
    }

    /// The children, which must all have this name. Those with one of the `other` names are skipped.
    pub fn list_beside(self, name: &str, other: &[&str]) -> impl Iterator<Item = Result<Self, Error>> {
        let rest = self.elements().filter(|child| !other.iter().any(|name| child.is(name)));
        rest.map(move |child| if child.is(name) { Ok(child) } else { Err(child.unexpected(&[name])) })
    }

    /// Whether it has neither attributes nor text.
    pub fn is_bare(self) -> bool {
        self.node.attributes().len() == 0 && self.node.text().is_none_or(|text| text.trim().is_empty())
    }

    fn unexpected(self, names: &[&str]) -> Error {
        self.error(format_args!("expected <{}> in its place", names.join(">, <")))
    }

    pub fn lacks(self, child: &str) -> Error {
        self.error(format_args!("it has no <{child}>"))
    }

    pub fn optional<T>(
        self,
        name: &str,
        parse: impl FnOnce(&'a str) -> Parsed<T>,
    ) -> Result<Option<T>, Error> {
        let found = self.node.attributes().find(|attribute| attribute.name().eq_ignore_ascii_case(name));
        let parsed = found.map(|attribute| parse(attribute.value())).transpose();
        parsed.map_err(|problem| self.error(format_args!("{name}: {problem}")))
    }

    pub fn required<T>(self, name: &str, parse: impl FnOnce(&'a str) -> Parsed<T>) -> Result<T, Error> {
        self.optional(name, parse)?.ok_or_else(|| self.error(format_args!("it has no `{name}`")))
    }

    pub fn error(self, problem: impl fmt::Display) -> Error {
        let document = self.node.document();
        let line = document.text_pos_at(self.node.range().start).row as usize;
        let name = shown(self.node.tag_name().name());
        let line = line + lines_before(self.source, document.input_text());
        self.source.error_at(line, format_args!("<{}>: {problem}", name.trim_matches('`')))
    }
}
