//! What a module declares, as far as wiring and bundling need to know.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    slice,
};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::{
    Engine, Remote,
    diagnostic::clean,
    hcl::{Body, Document, top_level_blocks, unquote},
};

#[derive(Debug, Default)]
pub struct Module {
    pub variables: BTreeMap<String, Variable>,
    /// The variables that have a default.
    pub optional: BTreeSet<String>,
    pub outputs: BTreeSet<String>,
    /// The `source` of each module call that is a local path, and the path that the engine follows.
    pub local_modules: BTreeMap<String, PathBuf>,
    /// The loosest of its other module calls.
    pub remote_modules: Remote,
    /// By local name: those that it declares, and those that its resources imply.
    pub providers: BTreeMap<String, Requirement>,
    pub(crate) has_provider_block: bool,
    pub(crate) has_provider_alias: bool,
    pub(crate) has_provisioner: bool,
    /// Those three, and the providers that resources imply, are not read from JSON files.
    pub(crate) has_json: bool,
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

/// An entry of `required_providers`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requirement {
    pub source: Option<String>,
    pub version: Option<String>,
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
    /// Whether either engine would read a file of this name.
    pub fn is_code(name: &str) -> bool {
        let stem = name.strip_suffix(".json").unwrap_or(name);
        stem.ends_with(".tf") || stem.ends_with(".tofu")
    }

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
            self.has_json = true;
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
            self.has_provisioner |= block.body.blocks().any(|inner| inner.kind == "provisioner");
            match (block.kind, block.labels.as_slice()) {
                ("variable", [name]) => {
                    self.add_variable(
                        name,
                        attribute("type"),
                        attribute("sensitive") == Some("true"),
                    );
                    self.optional.extend(attribute("default").map(|_| (*name).to_owned()));
                }
                ("output", [name]) => drop(self.outputs.insert((*name).to_owned())),
                ("module", _) => {
                    let text = |name| attribute(name).and_then(unquote);
                    self.add_module_call(text("source").as_deref(), text("version").as_deref())
                }
                ("resource" | "data" | "ephemeral" | "action", [kind, _]) => self.use_provider(
                    attribute("provider").unwrap_or(kind.split('_').next().unwrap_or(kind)),
                ),
                ("provider", [name]) => {
                    self.has_provider_block = true;
                    self.has_provider_alias |= attribute("alias").is_some();
                    let required = self.providers.entry((*name).to_owned()).or_default();
                    required.version =
                        required.version.take().or(attribute("version").and_then(unquote));
                }
                ("required_providers", _) => {
                    for entry in block.body.attributes() {
                        let text = |name| entry.field(name).and_then(unquote);
                        let version = text("version").or(unquote(entry.expression));
                        self.providers.insert(
                            entry.name.to_owned(),
                            Requirement { source: text("source"), version },
                        );
                    }
                }
                ("encryption", _) => {
                    self.encrypts_state |= block.body.blocks().any(|inner| inner.kind == "state")
                }
                ("terraform" | "check", _) => self.add_hcl(block.body),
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
            self.optional.extend(body.get("default").map(|_| name.clone()));
        }
        self.outputs.extend(labelled(json, "output").map(|(name, _)| name.clone()));
        for (_, body) in labelled(json, "module") {
            self.add_module_call(body["source"].as_str(), body["version"].as_str());
        }
        for terraform in each(&json["terraform"]) {
            for (name, entry) in labelled(terraform, "required_providers") {
                let text = |json: &Json| json.as_str().map(str::to_owned);
                let version = text(&entry["version"]).or(text(entry));
                self.providers
                    .insert(name.clone(), Requirement { source: text(&entry["source"]), version });
            }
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

    fn use_provider(&mut self, reference: &str) {
        let name = reference.trim_matches('"').split('.').next().unwrap_or(reference);
        if name != "terraform" {
            self.providers.entry(name.to_owned()).or_default();
        }
    }

    /// A source that is computed counts as unpinned.
    fn add_module_call(&mut self, source: Option<&str>, version: Option<&str>) {
        match source.unwrap_or("${}") {
            source if source.contains("${") => self.remote_modules = Remote::Unpinned,
            source
                if ["./", "../", ".\\", "..\\"].iter().any(|start| source.starts_with(start)) =>
            {
                let followed = clean(source.replace('\\', "/").as_ref());
                self.local_modules.insert(source.to_owned(), followed);
            }
            source => self.remote_modules = self.remote_modules.max(Remote::of(source, version)),
        }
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
        assert_eq!(module.local_modules, [("../m".into(), "../m".into())].into());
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
        assert!(module.local_modules.contains_key("./m"));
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
