//! Reads libvirt's XML, and changes parts of it while all else stays as it is.

use std::ops::Range;
use std::str::FromStr;

use roxmltree::Node;

use crate::model::hardware::CpuSet;
use crate::node::pci_address::{FIELDS, PciAddress};

pub fn children<'a, 'x>(parent: Node<'a, 'x>, tag: &'static str) -> impl Iterator<Item = Node<'a, 'x>> {
    parent.children().filter(move |node| node.has_tag_name(tag))
}

pub fn child<'a, 'x>(parent: Node<'a, 'x>, tag: &'static str) -> Option<Node<'a, 'x>> {
    children(parent, tag).next()
}

/// The elements at a path such as `cpu/numa/cell`.
pub fn all_at<'a, 'x>(top: Node<'a, 'x>, path: &'static str) -> Vec<Node<'a, 'x>> {
    path.split('/')
        .fold(vec![top], |nodes, tag| nodes.into_iter().flat_map(|node| children(node, tag)).collect())
}

pub fn text<'a>(parent: Node<'a, '_>, tag: &'static str) -> Option<&'a str> {
    child(parent, tag)?.text()
}

pub fn number<T: FromStr>(node: Node, attribute: &str) -> Option<T> {
    node.attribute(attribute)?.parse().ok()
}

/// An attribute that lists CPUs or cells, as in `0-3,^2`.
pub fn ids(node: Node, attribute: &str) -> Option<CpuSet> {
    CpuSet::parse(node.attribute(attribute)?).ok()
}

/// Reads `<address domain='0x0000' bus='0x18' slot='0x00' function='0x0'/>`.
pub fn pci_address(address: Node) -> Option<PciAddress> {
    PciAddress::from_fields(|at| {
        u32::from_str_radix(address.attribute(FIELDS[at].0)?.strip_prefix("0x")?, 16).ok()
    })
}

/// An element with this content, or nothing if there is none.
pub fn wrapped(tag: &str, content: &str) -> String {
    if content.is_empty() { String::new() } else { format!("<{tag}>{content}</{tag}>") }
}

/// Changes to one document, none of which may lie within another.
#[derive(Default)]
pub struct Edits(Vec<(Range<usize>, String)>);

impl Edits {
    pub fn replace(&mut self, node: Node, with: String) {
        self.0.push((node.range(), with));
    }

    pub fn remove_all(&mut self, top: Node, path: &'static str) {
        all_at(top, path).into_iter().for_each(|node| self.replace(node, String::new()));
    }

    /// Adds `content` to the child of `top` with this tag, which is made if there is none.
    pub fn add_within(&mut self, top: Node, tag: &'static str, content: &str) {
        if content.is_empty() {
            return;
        }
        match child(top, tag) {
            Some(parent) => self.append(parent, content),
            None => self.append(top, &wrapped(tag, content)),
        }
    }

    pub fn append(&mut self, parent: Node, content: &str) {
        let Range { start, end } = parent.range();
        let source = &parent.document().input_text()[start..end];
        self.0.push(match source.rfind("</").filter(|_| !source.ends_with("/>")) {
            Some(closing) => (start + closing..start + closing, content.to_owned()),
            None => (end - "/>".len()..end, format!(">{content}</{}>", parent.tag_name().name())),
        });
    }

    pub fn apply(mut self, source: &str) -> String {
        self.0.sort_by_key(|(range, _)| (range.start, range.end));
        let (mut edited, mut copied) = (String::new(), 0);
        for (range, with) in self.0 {
            edited.extend([&source[copied..range.start], &with]);
            copied = range.end;
        }
        edited + &source[copied..]
    }
}
