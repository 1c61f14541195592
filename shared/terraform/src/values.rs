//! Values for a module's variables, and the files that carry them to the engine.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use protocol::Value;
use serde::{Deserialize, Serialize};

use crate::{Variable, hcl::Document};

pub type Values = BTreeMap<String, Setting>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Json(Value),
    /// One expression, left for the engine to evaluate.
    Hcl(String),
}

impl Setting {
    /// Reads text as the engine reads `-var` for this variable.
    pub fn from_text(text: &str, variable: Variable) -> Result<Self> {
        if !variable.takes_expression {
            return Ok(Self::Json(text.into()));
        }
        let values = parse_hcl(&format!("value = {}\n", text.trim()))
            .ok()
            .filter(|values| values.len() == 1);
        values.and_then(|mut values| values.remove("value")).context(
            "its type is not a string, number or bool, so its text must be an expression \
             such as [\"a\", \"b\"] or {key = \"a\"}",
        )
    }

    /// The strings within it, for masking.
    pub fn leaves(&self) -> Vec<String> {
        match self {
            Self::Json(value) => value.leaves(),
            Self::Hcl(text) => Document::parse(&format!("value = {text}\n")).strings(),
        }
    }
}

/// An error names a line and never quotes it, since the line may hold a secret.
pub fn parse_var_file(name: &str, text: &str) -> Result<Values> {
    let text = text.trim_start_matches('\u{feff}');
    let values = if name.ends_with(".json") || text.trim_start().starts_with('{') {
        parse_json(text)
    } else {
        parse_hcl(&(text.replace("\r\n", "\n") + "\n"))
    };
    values.with_context(|| format!("cannot read the variable file {name}"))
}

fn parse_json(text: &str) -> Result<Values> {
    match serde_json::from_str::<BTreeMap<String, Value>>(text) {
        // The engine takes this key for a comment.
        Ok(values) => Ok(values
            .into_iter()
            .filter(|(name, _)| name != "//")
            .map(|(name, value)| (name, Setting::Json(value)))
            .collect()),
        Err(error) if error.is_data() => bail!("it must be a JSON object of names and values"),
        Err(error) => Err(error.into()),
    }
}

fn parse_hcl(text: &str) -> Result<Values> {
    let document = Document::parse(text);
    if let Some(line) = document.error_line() {
        bail!("line {line} is not of the form `name = value`");
    }
    if let Some(block) = document.body().blocks().next() {
        bail!("`{}` starts a block, and a variable file holds only `name = value`", block.kind);
    }
    let mut values = Values::new();
    for attribute in document.body().attributes() {
        let earlier =
            values.insert(attribute.name.to_owned(), Setting::Hcl(attribute.expression.to_owned()));
        ensure!(earlier.is_none(), "line {} sets {} a second time", attribute.line, attribute.name);
    }
    Ok(values)
}

/// A JSON file and an HCL file. JSON keeps `${x}` literal and long numbers exact. Each has one
/// variable a line, since an error quotes the line that it is about.
pub(crate) fn render(values: &Values) -> (String, String) {
    let (mut json, mut hcl) = (Vec::new(), String::new());
    for (name, setting) in values {
        match setting {
            Setting::Json(value) => json.push(format!("{}: {value}", Value::from(name.as_str()))),
            Setting::Hcl(text) => hcl.push_str(&format!("{name} = {text}\n")),
        }
    }
    (format!("{{\n{}\n}}\n", json.join(",\n")), hcl)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: Variable = Variable { takes_expression: true, sensitive: false };

    #[test]
    fn text_is_a_string_unless_the_type_asks_for_an_expression() {
        assert_eq!(
            Setting::from_text("[1]", Variable::default()).unwrap(),
            Setting::Json("[1]".into())
        );
        assert_eq!(Setting::from_text("[1]", LIST).unwrap(), Setting::Hcl("[1]".into()));
    }

    #[test]
    fn text_cannot_set_a_second_variable() {
        assert!(Setting::from_text("[]\nother = 1", LIST).is_err());
    }

    #[test]
    fn a_var_file_reads_the_same_with_a_bom_crlf_and_comments() {
        let clean = parse_var_file("a.tfvars", "a = \"x\"\nb = <<T\nline\nT\n").unwrap();
        let saved =
            parse_var_file("a.tfvars", "\u{feff}# c\r\na = \"x\" // d\r\n\r\nb = <<T\r\nline\r\nT")
                .unwrap();
        assert_eq!(clean, saved);
        assert_eq!(clean["a"].leaves(), ["x"]);
        assert_eq!(parse_var_file("a.tfvars", "n = 1e5").unwrap()["n"], Setting::Hcl("1e5".into()));
    }

    #[test]
    fn a_broken_var_file_is_named_and_not_quoted() {
        let error = format!("{:#}", parse_var_file("a.tfvars", "a = 1\nb: hunter2\n").unwrap_err());
        assert!(
            error.contains("a.tfvars") && error.contains("line 2") && !error.contains("hunter2"),
            "{error}"
        );
    }
}
