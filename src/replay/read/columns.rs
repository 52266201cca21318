//! A line of fields with white space between them.

use crate::replay::values::Parsed;

pub struct Columns<'a, const N: usize> {
    names: &'static [&'static str; N],
    fields: [&'a str; N],
}

impl<'a, const N: usize> Columns<'a, N> {
    pub fn split(line: &'a str, names: &'static [&'static str; N]) -> Parsed<Self> {
        let mut words = line.split_whitespace();
        let fields: [&str; N] = std::array::from_fn(|_| words.next().unwrap_or_default());
        // A comment may follow the last field.
        if fields[N - 1].is_empty() || words.next().is_some_and(|word| !word.starts_with(['#', ';'])) {
            let found = line.split_whitespace().count();
            return Err(format!("expected {N} fields with spaces between them, found {found}"));
        }
        Ok(Self { names, fields })
    }

    /// Fields count from 1, as the formats' descriptions have it.
    pub fn get<T>(&self, field: usize, parse: impl FnOnce(&'a str) -> Parsed<T>) -> Parsed<T> {
        parse(self.fields[field - 1])
            .map_err(|problem| format!("field {field} ({}): {problem}", self.names[field - 1]))
    }
}
