//! The JSON query language of the hint `query`: `[operator, argument, ...]`.
//!
//! It differs from Nova's on purpose in two ways. A comparison with a variable that the host lacks
//! is false, where Nova drops the variable and compares what is left. And `not` negates wherever it
//! stands, where Nova's does only at the top.

use std::cmp::Ordering;

use serde_json::Value;

#[derive(Debug, Clone)]
pub enum Query {
    Literal(Value),
    /// `$name` or `$name.key`, without the dollar.
    Variable(String),
    /// The first argument stands in this relation to each of the others.
    Compare(fn(Ordering) -> bool, Vec<Query>),
    Equal(Vec<Query>),
    In(Vec<Query>),
    And(Vec<Query>),
    Or(Vec<Query>),
    /// Some argument is false.
    Not(Vec<Query>),
}

impl Query {
    pub fn parse(text: &str) -> Result<Self, String> {
        match serde_json::from_str(text) {
            Ok(list @ Value::Array(_)) => Self::read(list),
            Ok(_) => Err("it is not a JSON list".into()),
            Err(error) => Err(format!("it is not JSON: {error}")),
        }
    }

    fn read(value: Value) -> Result<Self, String> {
        let mut items = match value {
            Value::Array(items) => items.into_iter(),
            Value::String(text) if text.starts_with('$') => return Ok(Self::Variable(text[1..].into())),
            literal => return Ok(Self::Literal(literal)),
        };
        let Some(operator) = items.next() else { return Ok(Self::Literal(true.into())) };
        let is_blank = |item: &Value| item.is_null() || item == "";
        let arguments = items.filter(|item| !is_blank(item)).map(Self::read).collect::<Result<_, _>>()?;
        Ok(match operator.as_str() {
            Some("=") => Self::Equal(arguments),
            Some("<") => Self::Compare(Ordering::is_lt, arguments),
            Some("<=") => Self::Compare(Ordering::is_le, arguments),
            Some(">") => Self::Compare(Ordering::is_gt, arguments),
            Some(">=") => Self::Compare(Ordering::is_ge, arguments),
            Some("in") => Self::In(arguments),
            Some("and") => Self::And(arguments),
            Some("or") => Self::Or(arguments),
            Some("not") => Self::Not(arguments),
            _ => return Err("a list must start with =, <, <=, >, >=, in, and, or, or not".into()),
        })
    }

    /// `lookup` gives a variable's value, if the host has it.
    pub fn holds(&self, lookup: &impl Fn(&str) -> Option<Value>) -> bool {
        let each = |arguments: &[Self], test: &dyn Fn(&Value, &Value) -> bool, any: bool| {
            let mut values = arguments.iter().map(|argument| argument.value(lookup));
            let Some(first) = values.next().flatten().filter(|_| arguments.len() > 1) else { return false };
            let mut verdicts = values.map(|other| other.is_some_and(|other| test(&first, &other)));
            if any { verdicts.any(|holds| holds) } else { verdicts.all(|holds| holds) }
        };
        match self {
            Self::Literal(_) | Self::Variable(_) => self.value(lookup).is_some_and(|value| is_truthy(&value)),
            Self::Compare(test, arguments) => each(arguments, &|a, b| order(a, b).is_some_and(test), false),
            Self::Equal(arguments) => each(arguments, &equal, false),
            Self::In(arguments) => each(arguments, &equal, true),
            Self::And(arguments) => arguments.iter().all(|argument| argument.holds(lookup)),
            Self::Or(arguments) => arguments.iter().any(|argument| argument.holds(lookup)),
            Self::Not(arguments) => !arguments.iter().all(|argument| argument.holds(lookup)),
        }
    }

    fn value(&self, lookup: &impl Fn(&str) -> Option<Value>) -> Option<Value> {
        match self {
            Self::Literal(value) => Some(value.clone()),
            Self::Variable(name) => lookup(name),
            nested => Some(nested.holds(lookup).into()),
        }
    }
}

/// As in Python, a boolean is a number. Text and a number have no order, so comparing them is false.
fn order(a: &Value, b: &Value) -> Option<Ordering> {
    let number = |value: &Value| value.as_f64().or_else(|| value.as_bool().map(f64::from));
    match (a, b) {
        (Value::String(a), Value::String(b)) => Some(a.cmp(b)),
        _ => number(a)?.partial_cmp(&number(b)?),
    }
}

fn equal(a: &Value, b: &Value) -> bool {
    order(a, b).map_or_else(|| a == b, Ordering::is_eq)
}

fn is_truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn queries_mean_what_they_say() {
        let cases = [
            ("[]", true),
            (r#"["<", "$five", 6, 7]"#, true),
            (r#"["<", "$five", 7, 5]"#, false),
            (r#"["=", "$five", 5.0, null, ""]"#, true),
            (r#"["=", "$five"]"#, false),
            (r#"["in", "$name", "h0", "$nope", "h1"]"#, true),
            (r#"["and"]"#, true),
            (r#"["or"]"#, false),
            (r#"["not"]"#, false),
            (r#"["not", true, false]"#, true),
        ];
        assert_hold(&cases);
    }

    /// Each of these went wrong in some release of Nova.
    #[test]
    fn a_missing_variable_is_false_zero_is_a_value_and_not_negates_at_any_depth() {
        assert_hold(&[
            (r#"[">", "$nope", 5, 3]"#, false),
            (r#"["=", "$zero", 0]"#, true),
            (r#"["and", ["not", true]]"#, false),
            (r#"["and", "$nope"]"#, false),
            (r#"["<", "$five", "text"]"#, false),
        ]);
    }

    fn assert_hold(cases: &[(&str, bool)]) {
        let host = json!({"five": 5, "zero": 0, "name": "h1"});
        for &(text, expected) in cases {
            assert_eq!(
                Query::parse(text).unwrap().holds(&|name| host.get(name).cloned()),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn a_malformed_query_is_an_error() {
        for text in ["[", "5", "{}", r#"["xor", 1, 2]"#, r#"["and", [1, 2]]"#] {
            assert!(Query::parse(text).is_err(), "{text}");
        }
    }
}
