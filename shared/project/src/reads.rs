//! What each stack reads: its files, as a hash, and its providers.
//!
//! Where a stack may read a file that it does not name, the whole source counts, unless its `watch`
//! says otherwise. A wrong guess in that direction costs only a plan.

use std::{
    collections::{BTreeMap, btree_map},
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use lifecycle::HookPoint;
use protocol::{Digest, limits::MIB};
use terraform::{
    Remote, Setting,
    providers::{LOCK_FILE, Wanted},
};

use crate::{
    Files, Project, Stack, bundle,
    contents::{Contents, Entry},
};

/// Ways to reach a file without writing its path down.
const OPAQUE_WORDS: [&str; 6] =
    ["dirname", "abspath(", "pathexpand(", "path.cwd", "\"external\"", "/ebb/"];
/// With these, the engine may install providers in a way that the cache knows nothing of.
const INSTALLER_VARIABLES: [&str; 4] = ["TF_CLI_", "TF_PLUGIN_", "TERRAFORM_CONFIG", "HOME"];

/// Whether text may be a path out of its folder: it has `..` as a word, or a step's own root.
pub(crate) fn leads_out(text: &str) -> bool {
    let is_boundary = |c: Option<char>| c.is_none_or(|c| !c.is_alphanumeric() && c != '.');
    let is_word = |at: usize| {
        is_boundary(text[..at].chars().next_back()) && is_boundary(text[at + 2..].chars().next())
    };
    text.contains("/ebb/") || text.match_indices("..").any(|(at, _)| is_word(at))
}

fn is_suspect(text: &str) -> bool {
    leads_out(text) || OPAQUE_WORDS.iter().any(|word| text.contains(word))
}

/// What a look at one file has shown.
struct Reading {
    hash: Digest,
    is_program: bool,
    is_module_file: bool,
    /// The lines that may lead to other files.
    suspect_lines: Vec<String>,
    runs_program: bool,
    names_commit: bool,
}

impl Reading {
    fn of(path: &Path) -> Result<Self> {
        let metadata = path.metadata()?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_code = [".tf", ".tofu"].iter().any(|kind| name.contains(kind));
        let is_for_others = name.ends_with(".md") || name == "terragrunt.hcl";
        let bytes = if is_code || (metadata.len() <= MIB && !is_for_others) {
            fs::read(path)?
        } else {
            Vec::new()
        };
        // An archive or a picture has `..` in it by chance.
        let text =
            String::from_utf8_lossy(if bytes.contains(&0) && !is_code { &[] } else { &bytes });
        let is_comment = |line: &str| {
            is_code && (line.trim_start().starts_with("# ") || line.trim_start().starts_with("// "))
        };
        Ok(Self {
            hash: bundle::hash_file(path)?,
            is_module_file: name.ends_with(".tf") || name.ends_with(".tofu"),
            is_program: metadata.permissions().mode() & 0o100 != 0,
            suspect_lines: text
                .lines()
                .filter(|line| is_suspect(line) && !is_comment(line))
                .map(str::to_owned)
                .collect(),
            runs_program: is_code && text.contains("\"external\""),
            names_commit: text.contains("EBB_COMMIT"),
        })
    }
}

/// A module call's own `source` leads only to files that are counted anyway.
fn is_module_call(line: &str, contents: &Contents<'_>) -> bool {
    let line: String = line.split_whitespace().collect();
    let mut sources = contents.modules.values().flat_map(|module| module.local_modules.keys());
    sources.any(|source| {
        line.split_once(&format!("source=\"{source}\""))
            .is_some_and(|(before, after)| !is_suspect(before) && !is_suspect(after))
    })
}

fn is_linked(path: &Path, contents: &Contents<'_>) -> bool {
    contents.entries.values().any(|entry| matches!(entry, Entry::Link(target) if target == path))
}

struct Survey<'a> {
    project: &'a Project,
    source: Digest,
    commit: Option<&'a str>,
    /// Stacks share modules, and each file is read once.
    readings: BTreeMap<PathBuf, Reading>,
}

impl Survey<'_> {
    fn files(&mut self, stack: &Stack, contents: &Contents<'_>, remote: Remote) -> Result<Files> {
        if remote == Remote::Unpinned || contents.modules.values().any(|module| module.has_errors) {
            return Ok(Files::Unknown);
        }
        let settings = &stack.settings;
        let mut given = settings
            .values
            .values()
            .flat_map(Setting::leaves)
            .chain(settings.env.values().cloned());
        let mut is_opaque = remote == Remote::Pinned
            || !settings.hooks.is_empty()
            || given.any(|text| leads_out(&text));
        let mut runs_program = stack.has_code_hooks() || settings.has_hook(&[HookPoint::AfterPlan]);
        let mut names_commit = settings.hooks.iter().any(|hook| hook.run.contains("EBB_COMMIT"));
        let relative =
            |path: &Path| pathdiff::diff_paths(path, &self.project.folder).unwrap_or_default();
        let mut listing = String::new();
        for (path, entry) in &contents.entries {
            let content = match entry {
                Entry::Folder => String::new(),
                Entry::Link(target) => relative(target).display().to_string(),
                Entry::File => {
                    let reading = match self.readings.entry(path.clone()) {
                        btree_map::Entry::Occupied(known) => known.into_mut(),
                        btree_map::Entry::Vacant(new) => new.insert(Reading::of(path)?),
                    };
                    // Such as a module's own examples, which nothing here calls.
                    let is_unused = reading.is_module_file
                        && !contents
                            .modules
                            .keys()
                            .any(|(folder, _)| Some(&**folder) == path.parent())
                        && !is_linked(path, contents);
                    is_opaque = is_opaque
                        || !is_unused
                            && reading
                                .suspect_lines
                                .iter()
                                .any(|line| !is_module_call(line, contents));
                    runs_program |= reading.runs_program;
                    names_commit |= reading.names_commit;
                    format!("{} {}", reading.hash, reading.is_program)
                }
            };
            listing += &format!("{}\0{content}\0", relative(path).display());
        }
        let counts_whole = is_opaque && stack.watch.is_empty();
        if counts_whole {
            listing = self.source.to_string();
        }
        // A program that runs for the plan is told the commit, and may put it into the plan.
        if runs_program && (counts_whole || names_commit) {
            listing += self.commit.unwrap_or_default();
        }
        let hash = Digest::of(listing);
        Ok(if counts_whole || !stack.watch.is_empty() {
            Files::Stated(hash)
        } else {
            Files::Own(hash)
        })
    }

    fn providers(&self, stack: &Stack, contents: &Contents<'_>) -> Vec<Wanted> {
        let mut variables = stack.settings.env.keys().chain(&stack.settings.secrets);
        let lock = stack.folder.join(LOCK_FILE);
        if stack.is_open_ended()
            || stack.folder.join("terraform.d").exists()
            || variables.any(|name| INSTALLER_VARIABLES.iter().any(|start| name.starts_with(start)))
        {
            return Vec::new();
        }
        let lock = lock
            .symlink_metadata()
            .ok()
            .map(|_| self.project.boundary.read(&lock).unwrap_or_default());
        Wanted::of(stack.settings.engine, lock.as_deref(), contents.modules.values())
    }
}

/// A hook could add code that ebb has not read.
fn attached(stack: &Stack, contents: &Contents<'_>) -> Option<String> {
    let called = contents.modules.iter().filter(|((folder, _), _)| *folder != stack.folder);
    let called = Vec::from_iter(called.map(|(_, module)| module));
    terraform::attachable(stack.settings.engine, &stack.module, &called)
        .filter(|_| stack.settings.hooks.is_empty())
}

impl Project {
    /// Notes in each stack's settings what it reads. `source` is the hash of the whole bundle.
    pub fn survey(&mut self, source: Digest, commit: Option<&str>) -> Result<()> {
        let mut survey = Survey { project: self, source, commit, readings: BTreeMap::new() };
        let mut found = Vec::new();
        for stack in self.stacks.values() {
            let contents = Contents::of_stack(self, stack)?;
            let remote = contents
                .modules
                .values()
                .map(|module| module.remote_modules)
                .max()
                .unwrap_or_default();
            found.push((
                survey.files(stack, &contents, remote)?,
                survey.providers(stack, &contents),
                attached(stack, &contents),
            ));
        }
        for (Stack { settings, .. }, found) in self.stacks.values_mut().zip(found) {
            (settings.files, settings.providers, settings.attached) = found;
        }
        Ok(())
    }
}
