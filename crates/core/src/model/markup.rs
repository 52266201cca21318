//! Escapes untrusted text for XML or HTML.

use std::fmt::{self, Write};

/// Displays text escaped for an element or an attribute. What XML cannot hold becomes a space.
pub struct Markup<'a>(pub &'a str);

impl fmt::Display for Markup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '\'' => f.write_str("&apos;"),
            '"' => f.write_str("&quot;"),
            _ => f.write_char(if fits_xml(c) { c } else { ' ' }),
        })
    }
}

pub fn fits_xml(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{fffe}' | '\u{ffff}')
}
