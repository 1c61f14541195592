//! Names that are safe in a subject, a container's name and a URL.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Digest;

/// Why a text is not a name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub enum NameError {
    #[error(
        "{0:?} is not a valid name: use up to 63 lower-case letters, digits, `-` and `_`, \
         starting with a letter or digit"
    )]
    Malformed(String),
    #[error("the stack name `ebb` is reserved")]
    Reserved,
}

fn is_plain(character: char) -> bool {
    character.is_ascii_lowercase() || character.is_ascii_digit()
}

fn check_name(text: &str) -> Result<(), NameError> {
    let valid = text.len() <= 63
        && text.starts_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-' || c == '_');
    if valid { Ok(()) } else { Err(NameError::Malformed(text.chars().take(80).collect())) }
}

fn check_stack_name(text: &str) -> Result<(), NameError> {
    if text == "ebb" { Err(NameError::Reserved) } else { check_name(text) }
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $check:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        #[schemars(extend("pattern" = "^[a-z0-9][a-z0-9_-]{0,62}$"))]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = NameError;

            fn try_from(text: String) -> Result<Self, NameError> {
                $check(&text).map(|()| Self(text))
            }
        }

        impl FromStr for $name {
            type Err = NameError;

            fn from_str(text: &str) -> Result<Self, NameError> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(
    /// The name of a set of stacks, such as `pr-42`.
    EnvironmentName,
    check_name
);
name!(
    /// The name of one root module within an environment.
    StackName,
    check_stack_name
);

name!(
    /// The name of a token for the HTTP API.
    TokenName,
    check_name
);

impl EnvironmentName {
    /// A valid name as it is, and any other text as a slug that ends in a hash of the text, so
    /// that `feature/Foo` and `feature-foo` stay two environments.
    pub fn slug(text: &str) -> Result<Self, NameError> {
        if text.is_empty() || check_name(text).is_ok() {
            return text.parse();
        }
        let lower = text.to_lowercase();
        let mut stem = lower
            .split(|c| !(is_plain(c) || c == '-' || c == '_'))
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join("-")
            .trim_matches(['-', '_'])
            .to_owned();
        stem.truncate(54);
        let hash = &Digest::of(text).to_string()[..8];
        Ok(Self(if stem.is_empty() { hash.to_owned() } else { format!("{stem}-{hash}") }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slug(text: &str) -> String {
        EnvironmentName::slug(text).unwrap().to_string()
    }

    #[test]
    fn a_valid_name_is_its_own_slug() {
        assert_eq!(slug("feature-foo_2"), "feature-foo_2");
    }

    #[test]
    fn other_text_ends_in_its_hash() {
        assert_eq!(slug("feature/Foo"), "feature-foo-436797b9");
        assert!(slug("  Fix: the *.> thing! ").starts_with("fix-the-thing-"));
    }

    #[test]
    fn every_slug_is_a_valid_name() {
        for text in ["日本語", "_x", "-", "İ", "a.b", &"long/".repeat(40)] {
            assert!(slug(text).parse::<EnvironmentName>().is_ok(), "{text}");
        }
        assert!(EnvironmentName::slug("").is_err());
    }

    #[test]
    fn no_stack_is_named_ebb() {
        assert_eq!("ebb".parse::<StackName>(), Err(NameError::Reserved));
    }
}
