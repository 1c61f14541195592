//! Reading a folder as a project, and the checks that span its stacks.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use lifecycle::Approval;
use protocol::{Period, StackName, limits};
use terraform::Engine;

use crate::{
    Boundary, Stack, dependency_order,
    manifest::{Manifest, StackEntry},
    stack::Reader,
    yaml::{At, File, suggest},
};

type Entries = BTreeMap<At<StackName>, StackEntry>;

/// A checked manifest and its stacks.
#[derive(Debug)]
pub struct Project {
    /// The manifest's folder, with every link followed.
    pub folder: PathBuf,
    pub boundary: Boundary,
    pub ttl: Option<Period>,
    pub drift: Option<Period>,
    pub approval: Approval,
    pub stacks: BTreeMap<StackName, Stack>,
}

impl Project {
    /// Loads a checkout, whose source ends at its git repository.
    pub fn open(folder: &Path) -> Result<Self> {
        Self::load(folder, Boundary::enclosing(folder)?)
    }

    /// What is allowed, and is seldom meant.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.stacks.iter().filter_map(|(name, stack)| {
            let (own, locked) = (stack.settings.engine, locked_engine(&stack.folder, &self.boundary)?);
            (own != locked).then(|| format!("the lock file of {name} is {locked}'s, and {own} ignores its hashes; set `engine: {locked}` in ebb.yaml"))
        })
    }

    pub fn load(folder: &Path, boundary: Boundary) -> Result<Self> {
        let folder = boundary.resolve(folder)?;
        ensure!(
            folder.is_dir(),
            "{} is a file; name the folder that holds it",
            boundary.show(&folder)
        );
        let file = read_manifest(&folder, &boundary)?;
        let mut manifest: Manifest = file.parse()?;
        let entries = take_entries(&file, &mut manifest)?;

        let names = entries.keys().map(|name| &name.value).collect();
        let reader = Reader {
            file: &file,
            manifest: &manifest,
            folder: &folder,
            boundary: &boundary,
            names,
        };
        let stacks = entries
            .iter()
            .map(|(name, entry)| Ok((name.value.clone(), reader.stack(name, entry)?)));
        let stacks = stacks.collect::<Result<_>>()?;

        check_cycles(&file, &entries, &stacks)?;
        check_outputs(&file, &manifest, &entries, &stacks)?;
        check_renames(&file, &entries)?;
        let Manifest { ttl, drift, approval, .. } = manifest;
        Ok(Self { folder, boundary, ttl, drift, approval: approval.unwrap_or_default(), stacks })
    }
}

pub(crate) fn locked_engine(folder: &Path, boundary: &Boundary) -> Option<Engine> {
    Engine::of_lock(&boundary.read(&folder.join(terraform::providers::LOCK_FILE)).ok()?)
}

fn read_manifest(folder: &Path, boundary: &Boundary) -> Result<File> {
    let found: Vec<_> = ["ebb.yaml", "ebb.yml"]
        .into_iter()
        .filter(|name| folder.join(name).symlink_metadata().is_ok())
        .collect();
    let name = match found[..] {
        [name] => name,
        [] if boundary.read_module(folder, Engine::Tofu)?.is_some() => {
            return Ok(File { name: "ebb.yaml (not present)".into(), text: "version: 1".into() });
        }
        [] => bail!("{} has no ebb.yaml and no .tf files", boundary.show(folder)),
        _ => bail!("{} has both ebb.yaml and ebb.yml; keep one", boundary.show(folder)),
    };
    let path = folder.join(name);
    ensure!(
        boundary.resolve(&path)?.metadata()?.len() <= limits::MANIFEST,
        "{name} is over the limit of 1 MiB"
    );
    Ok(File {
        name: name.into(),
        text: boundary.read(&path)?.trim_start_matches('\u{feff}').to_owned(),
    })
}

fn take_entries(file: &File, manifest: &mut Manifest) -> Result<Entries> {
    match &manifest.version {
        Some(version) if version.value == 1 => {}
        Some(version) => {
            let problem = format!("this ebb reads manifest version 1, not {}", version.value);
            return Err(file.error(version, problem, "write `version: 1`, or upgrade ebb"));
        }
        None => {
            return Err(file.error_at(
                1,
                "the manifest has no version",
                "start it with `version: 1`",
            ));
        }
    }
    let Some(stacks) = manifest.stacks.take() else {
        let main = StackEntry { path: Some(At::nowhere(".".into())), ..StackEntry::default() };
        return Ok([(At::nowhere("main".parse()?), main)].into());
    };
    if stacks.is_empty() {
        return Err(file.error(
            &stacks,
            "`stacks` is empty",
            "to remove every stack, use `ebb destroy`",
        ));
    }
    if stacks.len() > limits::STACKS {
        let problem = format!("{} stacks are over the limit of {}", stacks.len(), limits::STACKS);
        return Err(file.error(&stacks, problem, "split them into several environments"));
    }
    Ok(stacks.value.into_iter().map(|(name, entry)| (name, entry.unwrap_or_default())).collect())
}

fn check_cycles(file: &File, entries: &Entries, stacks: &BTreeMap<StackName, Stack>) -> Result<()> {
    let upstream = stacks.iter().map(|(name, stack)| (name, &stack.outline.upstream)).collect();
    let Err(cycle) = dependency_order(&upstream) else { return Ok(()) };
    let at =
        entries.keys().find(|name| name.value == *cycle[0]).expect("a cycle is made of stacks");
    let cycle: Vec<_> = cycle.iter().map(|name| name.as_str()).collect();
    let problem = format!("the stacks form a cycle: {}", cycle.join(" -> "));
    Err(file.error(at, problem, "remove one of the `inputs` or `depends_on` entries along it"))
}

fn check_outputs(
    file: &File,
    manifest: &Manifest,
    entries: &Entries,
    stacks: &BTreeMap<StackName, Stack>,
) -> Result<()> {
    for input in
        entries.values().flat_map(|entry| entry.inputs.values()).chain(manifest.inputs.values())
    {
        let Some((name, output)) = input.split_once('.') else { continue };
        let Some(stack) = name.parse().ok().and_then(|name: StackName| stacks.get(&name)) else {
            continue;
        };
        if !stack.module.outputs.contains(output) && !stack.is_open_ended() {
            let hint = suggest(output, stack.module.outputs.iter().map(String::as_str));
            return Err(file.error(input, format!("stack {name} has no output `{output}`"), hint));
        }
    }
    Ok(())
}

fn check_renames(file: &File, entries: &Entries) -> Result<()> {
    let old_names: Vec<_> =
        entries.values().filter_map(|entry| entry.renamed_from.as_ref()).collect();
    for (index, old) in old_names.iter().enumerate() {
        if entries.contains_key(*old) || old_names[..index].contains(old) {
            let problem = format!("two stacks would have the state of {}", old.value);
            return Err(file.error(
                old,
                problem,
                "`renamed_from` names a stack that is gone, and only once",
            ));
        }
    }
    Ok(())
}
