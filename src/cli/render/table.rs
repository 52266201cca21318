//! Text that is safe for a terminal, and columns of it.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use anstyle::Style;

use super::{FAINT, NORMAL};

/// Someone else's text, with the characters that would steer a terminal spelled out.
pub struct Plain<'a>(pub &'a str);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            let turns_text_round = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || turns_text_round {
                write!(f, "{}", c.escape_default())
            } else {
                f.write_char(c)
            }
        })
    }
}

#[derive(Default)]
pub struct Table {
    rows: Vec<(Style, Vec<String>)>,
}

impl Table {
    pub fn titled(titles: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut table = Self::default();
        table.row(FAINT, titles);
        table
    }

    /// A row for each label that has a value.
    pub fn labelled<const N: usize>(facts: [(&str, Option<String>); N]) -> Self {
        let mut table = Self::default();
        for (label, value) in facts {
            value.inspect(|value| table.row(NORMAL, [label, value]));
        }
        table
    }

    /// A table without the columns that no row fills. Many clouds never send some of an instance's fields.
    pub fn sparse<const N: usize>(
        titles: [&str; N],
        rows: Vec<(Style, [Option<impl AsRef<str>>; N])>,
    ) -> Self {
        let shown: Vec<_> = (0..N).filter(|&at| rows.iter().any(|(_, cells)| cells[at].is_some())).collect();
        let mut table = Self::titled(shown.iter().map(|&at| titles[at]));
        for (style, cells) in &rows {
            table.row(*style, shown.iter().map(|&at| cells[at].as_ref().map_or("-", AsRef::as_ref)));
        }
        table
    }

    pub fn row(&mut self, style: Style, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push((style, cells.into_iter().map(|cell| Plain(cell.as_ref()).to_string()).collect()));
    }

    /// What the first row has in a column.
    pub fn title(&self, column: usize) -> &str {
        self.rows.first().and_then(|(_, titles)| titles.get(column)).map_or("", String::as_str)
    }

    /// The columns for which `is_number` holds are aligned to the right.
    pub fn write(&self, out: &mut impl Write, is_number: impl Fn(usize) -> bool) -> io::Result<()> {
        let columns = self.rows.iter().map(|(_, cells)| cells.len()).max().unwrap_or(0);
        let widths: Vec<_> = (0..columns).map(|column| self.width(column)).collect();
        for (style, cells) in &self.rows {
            let padded = cells.iter().enumerate().map(|(column, cell)| match widths[column] {
                width if is_number(column) => format!("  {cell:>width$}"),
                width => format!("  {cell:width$}"),
            });
            writeln!(out, "{style}{}{style:#}", padded.collect::<String>().trim_end())?;
        }
        Ok(())
    }

    fn width(&self, column: usize) -> usize {
        let cells = self.rows.iter().filter_map(|(_, cells)| cells.get(column));
        // A format's width has 16 bits.
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0).min(u16::MAX.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_line_up_and_stay_text() {
        let mut table = Table::default();
        table.row(Style::new(), ["a\x1b[2J\n", "1"]);
        table.row(Style::new(), ["é\u{202e}", "100"]);
        let mut out = Vec::new();
        table.write(&mut out, |column| column == 1).unwrap();
        assert_eq!(str::from_utf8(&out).unwrap(), "  a\\u{1b}[2J\\n    1\n  é\\u{202e}     100\n");
    }
}
