//! Users' values, kept as JSON text so that no number loses a digit.

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// A variable's or output's value: JSON on one line, with numbers exactly as written.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(with = "serde_json::Value")]
pub struct Value(Box<RawValue>);

/// The outermost level of a [`Value`].
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Null,
    Bool(bool),
    Number(String),
    String(String),
    List(Vec<Value>),
    Map(BTreeMap<String, Value>),
}

impl Value {
    pub fn null() -> Self {
        Self(RawValue::NULL.to_owned())
    }

    pub fn json(&self) -> &str {
        self.0.get()
    }

    pub fn shape(&self) -> Shape {
        let json = self.json();
        let shape = match json.as_bytes()[0] {
            b'n' => Ok(Shape::Null),
            b't' | b'f' => Ok(Shape::Bool(json == "true")),
            b'"' => serde_json::from_str(json).map(Shape::String),
            b'[' => serde_json::from_str(json).map(Shape::List),
            b'{' => serde_json::from_str(json).map(Shape::Map),
            _ => Ok(Shape::Number(json.to_owned())),
        };
        // JSON may hold a lone surrogate, which no Rust string can.
        shape.unwrap_or_else(|_| Shape::String(json.to_owned()))
    }

    /// Every string and number within the value, as text.
    pub fn leaves(&self) -> Vec<String> {
        let (mut leaves, mut rest) = (Vec::new(), vec![self.clone()]);
        while let Some(value) = rest.pop() {
            match value.shape() {
                Shape::Null | Shape::Bool(_) => {}
                Shape::Number(text) | Shape::String(text) => leaves.push(text),
                Shape::List(items) => rest.extend(items),
                Shape::Map(entries) => rest.extend(entries.into_values()),
            }
        }
        leaves
    }
}

fn without_whitespace(json: &str) -> String {
    let (mut quoted, mut escaped) = (false, false);
    let keep = |&character: &char| {
        quoted ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        quoted || !character.is_ascii_whitespace()
    };
    json.chars().filter(keep).collect()
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let compact = RawValue::from_string(without_whitespace(raw.get()));
        compact.map(Self).map_err(serde::de::Error::custom)
    }
}

impl FromStr for Value {
    type Err = serde_json::Error;

    fn from_str(json: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(json)
    }
}

macro_rules! value_from {
    ($($type:ty),*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self(serde_json::value::to_raw_value(&value).expect("this type is always JSON"))
            }
        }
    )*};
}

value_from!(&str, bool, Vec<Value>, BTreeMap<String, Value>);

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.json())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_one_line_with_every_digit() {
        let value: Value =
            "{\n \"a b\": [1234567890123456789012345, \"x \\\\\", \"\\\" y\"]\n}".parse().unwrap();
        assert_eq!(value.json(), r#"{"a b":[1234567890123456789012345,"x \\","\" y"]}"#);
        assert!(value.leaves().contains(&"1234567890123456789012345".to_owned()));
    }
}
