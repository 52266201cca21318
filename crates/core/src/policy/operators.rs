//! The operators in the value of an extra spec, such as `>= 4` or `<or> ib <or> roce`.

use std::cmp::Ordering;

/// An extra spec's value, parsed.
#[derive(Debug, Clone)]
pub enum Matcher<'a> {
    Number(fn(Ordering) -> bool, f64),
    Text(fn(Ordering) -> bool, &'a str),
    /// Each of these is a substring.
    Contains(Vec<&'a str>),
    OneOf(Vec<&'a str>),
}

impl<'a> Matcher<'a> {
    /// The error completes a sentence about the spec's value.
    pub fn parse(spec: &'a str) -> Result<Self, &'static str> {
        let mut words = spec.split_whitespace();
        let operator = words.next().unwrap_or_default();
        let operands: Vec<&str> = words.collect();
        let first = operands.first().copied().ok_or("has an operator and no operand");
        let number =
            |test| Ok(Self::Number(test, first?.parse().map_err(|_| "compares with what is no number")?));
        let text = |test| Ok(Self::Text(test, first?));
        match operator {
            // A bare `=` has always meant "at least".
            "=" | ">=" => number(Ordering::is_ge),
            "<=" => number(Ordering::is_le),
            "==" => number(Ordering::is_eq),
            "!=" => number(Ordering::is_ne),
            "s==" => text(Ordering::is_eq),
            "s!=" => text(Ordering::is_ne),
            "s<" => text(Ordering::is_lt),
            "s<=" => text(Ordering::is_le),
            "s>" => text(Ordering::is_gt),
            "s>=" => text(Ordering::is_ge),
            "<in>" => Ok(Self::Contains(vec![first?])),
            "<all-in>" => first.map(|_| Self::Contains(operands)),
            "<or>" => first.map(|_| Self::OneOf(operands.into_iter().step_by(2).collect())),
            _ => Ok(Self::Text(Ordering::is_eq, spec)),
        }
    }

    /// A value that is no number fails every numeric operator.
    pub fn matches(&self, value: &str) -> bool {
        match self {
            Self::Number(test, operand) => value
                .trim()
                .parse::<f64>()
                .ok()
                .and_then(|number| number.partial_cmp(operand))
                .is_some_and(test),
            Self::Text(test, operand) => test(value.cmp(operand)),
            Self::Contains(parts) => parts.iter().all(|part| value.contains(part)),
            Self::OneOf(choices) => choices.contains(&value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_has_its_boundary() {
        let cases = [
            // spec, a value that matches, one that does not
            ("gold", "gold", "Gold"),
            ("two words", "two words", "two"),
            ("= 4", "5", "3.9"),
            (">= 4 ignored", "4.0", "many"),
            ("<= 4", " 4", "4.1"),
            ("== 4", "4.0", "5"),
            ("!= 4", "5", "four"),
            ("s== 4", "4", "4.0"),
            ("s!= a", "b", "a"),
            ("s< 3", "20", "3"),
            ("s<= 3", "3", "4"),
            ("s> h2", "h3", "h10"),
            ("s>= b", "b", "a"),
            ("<in> avx", "['avx2']", "['aes']"),
            ("<all-in> aes avx2", "avx2 aes", "aes"),
            ("<or> ib <or> roce", "roce", "<or>"),
        ];
        for (spec, good, bad) in cases {
            let matcher = Matcher::parse(spec).unwrap();
            assert_eq!((matcher.matches(good), matcher.matches(bad)), (true, false), "{spec}");
        }
    }

    #[test]
    fn a_missing_or_unreadable_operand_is_an_error() {
        for spec in [">=", "<or>", "<in>", "<all-in>", "s==", ">= lots"] {
            assert!(Matcher::parse(spec).is_err(), "{spec}");
        }
    }
}
