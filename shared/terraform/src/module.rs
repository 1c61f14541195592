//! What a module declares, as far as wiring and bundling need to know.

use std::{
    collections::{BTreeMap, BTreeSet},
    slice,
};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::{
    Engine,
    hcl::{Body, Document, top_level_blocks, unquote},
};

#[derive(Debug, Default)]
pub struct Module {
    pub variables: BTreeMap<String, Variable>,
    pub outputs: BTreeSet<String>,
    /// The `source` of each module call that is a local path.
    pub local_modules: BTreeSet<String>,
    pub backend: Option<Backend>,
    /// It has an `encryption` block, which makes its state opaque.
    pub encrypts_state: bool,
    /// Some file did not parse, so the rest may be incomplete.
    pub has_errors: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    /// Whether the engine reads `-var` text for it as an expression, and not as a string.
    pub takes_expression: bool,
    pub sensitive: bool,
}

/// A `backend` or `cloud` block.
#[derive(Debug, Default)]
pub struct Backend {
    pub kind: String,
    /// Its attributes as text, with those of nested blocks as `block.attribute`. One that is
    /// no plain string is given as `${expression}`.
    pub settings: BTreeMap<String, String>,
}

impl Module {
    /// The files of a folder that an engine reads, in the order it reads them.
    pub fn files_to_read(engine: Engine, names: &BTreeSet<String>) -> Vec<&str> {
        let is_read = |name: &&String| {
            let (stem, json) =
                name.strip_suffix(".json").map_or((name.as_str(), ""), |stem| (stem, ".json"));
            match (stem.rsplit_once('.'), engine) {
                _ if name.starts_with('.') => false,
                (Some((_, "tf")), Engine::Terraform) | (Some((_, "tofu")), Engine::Tofu) => true,
                (Some((base, "tf")), Engine::Tofu) => {
                    !names.contains(&format!("{base}.tofu{json}"))
                }
                _ => false,
            }
        };
        let mut files: Vec<_> = names.iter().filter(is_read).map(String::as_str).collect();
        files.sort_by_key(|name| name.starts_with("override.") || name.contains("_override."));
        files
    }

    pub fn add_file(&mut self, name: &str, text: &str) {
        if name.ends_with(".json") {
            match serde_json::from_str(text) {
                Ok(json) => self.add_json(&json),
                Err(_) => self.has_errors = true,
            }
        } else {
            let document = Document::parse(text);
            match document.error_line() {
                None => self.add_hcl(document.body()),
                Some(_) => self.add_blocks_singly(text),
            }
        }
    }

    /// What the grammar cannot read, rightly or not, must not hide the blocks after it.
    fn add_blocks_singly(&mut self, text: &str) {
        self.has_errors = true;
        for block in top_level_blocks(text) {
            let header = format!("{}{{}}", block.split('{').next().unwrap_or_default());
            self.add_hcl(Document::parse(&header).body());
            self.add_hcl(Document::parse(&block).body());
        }
    }

    fn add_hcl(&mut self, body: Body<'_>) {
        for block in body.blocks() {
            let attribute = |name| block.body.attribute(name);
            match (block.kind, block.labels.as_slice()) {
                ("variable", [name]) => self.add_variable(
                    name,
                    attribute("type"),
                    attribute("sensitive") == Some("true"),
                ),
                ("output", [name]) => drop(self.outputs.insert((*name).to_owned())),
                ("module", _) => {
                    self.add_module_call(attribute("source").and_then(unquote).as_deref())
                }
                ("encryption", _) => {
                    self.encrypts_state |= block.body.blocks().any(|inner| inner.kind == "state")
                }
                ("terraform", _) => self.add_hcl(block.body),
                ("backend" | "cloud", labels) => {
                    let kind = labels.first().unwrap_or(&block.kind).to_string();
                    self.backend = Some(Backend { kind, settings: settings_of(block.body) });
                }
                _ => {}
            }
        }
    }

    fn add_json(&mut self, json: &Json) {
        for (name, body) in labelled(json, "variable") {
            self.add_variable(name, body["type"].as_str(), body["sensitive"] == true);
        }
        self.outputs.extend(labelled(json, "output").map(|(name, _)| name.clone()));
        for (_, body) in labelled(json, "module") {
            self.add_module_call(body["source"].as_str());
        }
        for terraform in each(&json["terraform"]) {
            self.encrypts_state |=
                each(&terraform["encryption"]).iter().any(|body| !body["state"].is_null());
            let cloud = each(&terraform["cloud"]).iter().map(|body| ("cloud", body));
            for (kind, body) in labelled(terraform, "backend")
                .map(|(kind, body)| (kind.as_str(), body))
                .chain(cloud)
            {
                let text =
                    |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                let settings = body
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(key, value)| (key.clone(), text(value)));
                self.backend =
                    Some(Backend { kind: kind.to_owned(), settings: settings.collect() });
            }
        }
    }

    fn add_variable(&mut self, name: &str, declared_type: Option<&str>, sensitive: bool) {
        let variable = self.variables.entry(name.to_owned()).or_default();
        variable.sensitive |= sensitive;
        if let Some(declared_type) = declared_type {
            variable.takes_expression = !matches!(declared_type, "string" | "number" | "bool");
        }
    }

    fn add_module_call(&mut self, source: Option<&str>) {
        let local = source.filter(|source| source.starts_with("./") || source.starts_with("../"));
        self.local_modules.extend(local.map(str::to_owned));
    }
}

fn settings_of(body: Body<'_>) -> BTreeMap<String, String> {
    let text =
        |expression: &str| unquote(expression).unwrap_or_else(|| format!("${{{expression}}}"));
    let mut settings: BTreeMap<_, _> =
        body.attributes().map(|a| (a.name.to_owned(), text(a.expression))).collect();
    for block in body.blocks() {
        let nested = block.body.attributes();
        settings.extend(nested.map(|a| (format!("{}.{}", block.kind, a.name), text(a.expression))));
    }
    settings
}

/// In JSON, any block may be written as a list of blocks.
fn each(json: &Json) -> &[Json] {
    match json {
        Json::Array(items) => items,
        Json::Null => &[],
        one => slice::from_ref(one),
    }
}

fn labelled<'a>(
    json: &'a Json,
    kind: &str,
) -> impl Iterator<Item = (&'a String, &'a Json)> + use<'a> {
    let by_label = each(&json[kind]).iter().filter_map(Json::as_object).flatten();
    by_label.flat_map(|(label, bodies)| each(bodies).iter().map(move |body| (label, body)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declarations_are_found_among_comments_heredocs_and_long_numbers() {
        let mut module = Module::default();
        let text = "\u{feff}# variable \"no\" {}\nterraform {\n  backend \"s3\" {\n    key = \"a/b\" # c\n  }\n}\n\
            variable \"n\" { default = 1234567890123456789012345 }\n\
            variable list {\n  type = list(string)\n  sensitive = true\n}\n\
            locals {\n  x = <<-T\n    variable \"nor\" {}\n  T\n}\n\
            module \"m\" { source = \"../m\" }\nmodule \"r\" { source = \"a/b/c\" }\noutput \"o\" { value = 1 }";
        module.add_file("main.tf", &text.replace('\n', "\r\n"));

        assert!(!module.has_errors);
        assert_eq!(module.variables.keys().collect::<Vec<_>>(), ["list", "n"]);
        assert_eq!(module.variables["list"], Variable { takes_expression: true, sensitive: true });
        assert_eq!(module.local_modules, ["../m".to_owned()].into());
        assert!(module.outputs.contains("o"));
        assert_eq!(module.backend.unwrap().settings["key"], "a/b");
    }

    #[test]
    fn what_the_grammar_trips_over_hides_nothing_after_it() {
        for odd in
            ["x = 1e9", "x = -1.5E+3", "x = {\n    a = b\n    (c) = 1\n    (d) = 2\n  }", "x = ("]
        {
            let mut module = Module::default();
            module.add_file("main.tf", &format!("locals {{\n  {odd}\n}}\nvariable \"v1e2\" {{}}\nterraform {{\n  backend \"s3\" {{}}\n}}\n"));
            assert!(module.variables.contains_key("v1e2") && module.backend.is_some(), "{odd}");
        }
    }

    #[test]
    fn json_modules_declare_the_same_things() {
        let mut module = Module::default();
        let text = r#"{"variable": [{"a": {"type": "any"}}], "module": {"m": {"source": "./m"}},
            "terraform": {"backend": {"gcs": {"prefix": "p"}}}}"#;
        module.add_file("main.tf.json", text);
        assert!(module.variables["a"].takes_expression);
        assert!(module.local_modules.contains("./m"));
        assert_eq!(module.backend.unwrap().kind, "gcs");
    }

    #[test]
    fn only_tofu_reads_tofu_files_and_they_hide_their_twins() {
        let names = ["a.tf", "a.tofu", "a_override.tf", "b.tf.json", ".c.tf", "d.tfvars"]
            .map(String::from)
            .into();
        assert_eq!(
            Module::files_to_read(Engine::Tofu, &names),
            ["a.tofu", "b.tf.json", "a_override.tf"]
        );
        assert_eq!(
            Module::files_to_read(Engine::Terraform, &names),
            ["a.tf", "b.tf.json", "a_override.tf"]
        );
    }
}
