//! The options and sections that Nova has and zonecast does not read.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::schema::Key;

struct Names {
    sections: BTreeSet<&'static str>,
    options: Vec<Key>,
}

static NAMES: LazyLock<Names> = LazyLock::new(|| {
    let mut names = Names { sections: BTreeSet::new(), options: Vec::new() };
    let mut section = None;
    let lines = include_str!("nova_names.txt").lines().filter(|line| !line.starts_with('#'));
    for word in lines.flat_map(str::split_whitespace) {
        if word.starts_with('[') {
            section = Some(word.trim_matches(['[', ']']));
            names.sections.extend(section);
        } else {
            names.options.push(Key::new(section, word));
        }
    }
    names
});

pub fn options() -> impl Iterator<Item = &'static Key> {
    NAMES.options.iter()
}

pub fn has_option(section: Option<&str>, typed: &str) -> bool {
    options().any(|key| key.section.as_deref() == section && key.name.eq_ignore_ascii_case(typed))
}

pub fn has_section(typed: &str) -> bool {
    NAMES.sections.iter().any(|name| name.eq_ignore_ascii_case(typed))
}
