//! Which files make up a project's source.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use globset::GlobBuilder;
use ignore::{DirEntry, WalkBuilder, gitignore::Gitignore};
use protocol::limits;
use terraform::{Engine, Module};

use crate::{Boundary, Project, Stack};

const IGNORE_FILE: &str = ".terraformignore";

#[derive(Debug, PartialEq)]
pub enum Entry {
    Folder,
    File,
    /// With where it finally leads.
    Link(PathBuf),
}

pub struct Contents<'a> {
    boundary: &'a Boundary,
    /// By real path.
    pub entries: BTreeMap<PathBuf, Entry>,
    /// The stacks' root modules and every local module that they call, by folder.
    pub modules: BTreeMap<(PathBuf, String), Module>,
    /// It looks at a bundle, so taking more costs no upload.
    is_survey: bool,
    walked: BTreeSet<PathBuf>,
    size: Size,
}

/// Counts a source up to its limits.
#[derive(Default)]
pub struct Size {
    files: usize,
    bytes: u64,
}

impl Size {
    pub fn add_file(&mut self, bytes: u64) -> Result<()> {
        const HINT: &str = "leave files out with .terraformignore";
        self.files += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        ensure!(
            self.files <= limits::SOURCE_FILES,
            "the source is over the limit of 100,000 files; {HINT}"
        );
        ensure!(self.bytes <= limits::SOURCE, "the source is over the limit of 512 MiB; {HINT}");
        Ok(())
    }
}

fn is_never_taken(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let is_state = name.ends_with(".tfstate") || name.contains(".tfstate.");
    is_state && !name.ends_with(".tf") || name == ".git" || name == ".terraform"
}

impl<'a> Contents<'a> {
    fn new(project: &'a Project) -> Self {
        Self {
            boundary: &project.boundary,
            entries: BTreeMap::new(),
            modules: BTreeMap::new(),
            is_survey: false,
            walked: BTreeSet::new(),
            size: Size::default(),
        }
    }

    pub fn of(project: &'a Project) -> Result<Self> {
        let mut contents = Self::new(project);
        contents.take_real(&project.folder)?;
        for (name, stack) in &project.stacks {
            contents.take_stack(project, stack)?;
            ensure!(
                contents.entries.contains_key(&stack.folder),
                "stack {name} is in a folder that is never part of a source"
            );
        }
        Ok(contents)
    }

    /// What one stack names: its folder, local modules, links, variable files and `watch`.
    pub fn of_stack(project: &'a Project, stack: &Stack) -> Result<Self> {
        let mut contents = Self { is_survey: true, ..Self::new(project) };
        contents.take_stack(project, stack).map(|()| contents)
    }

    fn take_stack(&mut self, project: &Project, stack: &Stack) -> Result<()> {
        self.take(&project.folder, Path::new(&stack.settings.path))?;
        for file in &stack.settings.var_files {
            self.take(&stack.folder, Path::new(file))?;
        }
        for pattern in &stack.watch {
            self.take_matches(&stack.folder, pattern)?;
        }
        self.take_modules(&stack.folder, stack.settings.engine)
    }

    fn take_modules(&mut self, folder: &Path, engine: Engine) -> Result<()> {
        let key = (folder.to_owned(), engine.to_string());
        if self.modules.contains_key(&key) {
            return Ok(());
        }
        let module = self.boundary.read_module(folder, engine)?.unwrap_or_default();
        let sources = module.local_modules.clone();
        self.modules.insert(key, module);
        for source in sources.values() {
            // One that is missing may be made by a hook. If not, the engine says so.
            if let Some(module) = self.take(folder, source)?.filter(|module| module.is_dir()) {
                self.take_modules(&module, engine)?;
            }
        }
        Ok(())
    }

    /// Takes what a path leads to, and the links on the way. Gives its real path, if it exists.
    fn take(&mut self, from: &Path, path: &Path) -> Result<Option<PathBuf>> {
        let Some(real) = self.follow(from, path)? else { return Ok(None) };
        self.take_real(&real)?;
        Ok(Some(real))
    }

    fn take_real(&mut self, real: &Path) -> Result<()> {
        // What a stack names is taken even if an ignore file has left it out.
        if self.is_walked(real) && self.entries.contains_key(real) {
            return Ok(());
        }
        self.walked.insert(real.to_owned());
        self.walk(real, |_| true)
    }

    fn is_walked(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.walked.contains(above))
    }

    fn follow(&mut self, from: &Path, path: &Path) -> Result<Option<PathBuf>> {
        if !from.join(path).exists() {
            return Ok(None);
        }
        let mut real = from.to_owned();
        for component in path.components() {
            let next = real.join(component);
            real = self.boundary.resolve(&next)?;
            if matches!(component, Component::Normal(_)) && next.is_symlink() {
                self.add(next, Entry::Link(real.clone()), 0)?;
            }
        }
        Ok(Some(real))
    }

    fn take_matches(&mut self, from: &Path, pattern: &str) -> Result<()> {
        let parts: Vec<_> = pattern.split('/').collect();
        let fixed = parts.iter().take_while(|part| !part.contains(['*', '?', '[', '{'])).count();
        let (base, rest) = (PathBuf::from_iter(&parts[..fixed]), parts[fixed..].join("/"));
        if rest.is_empty() {
            return self.take(from, &base).map(drop);
        }
        let matcher = GlobBuilder::new(&rest).literal_separator(true).build()?.compile_matcher();
        match self.follow(from, &base)?.filter(|base| !self.is_walked(base)) {
            Some(base) => self.walk(&base, |path| {
                path.strip_prefix(&base).is_ok_and(|path| matcher.is_match(path))
            }),
            None => Ok(()),
        }
    }

    fn walk(&mut self, root: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<()> {
        let inside = self.boundary.root().and_then(|boundary| root.strip_prefix(boundary).ok());
        if inside.is_some_and(|path| path.iter().any(is_never_taken)) {
            return Ok(());
        }
        let above = root
            .ancestors()
            .skip(1)
            .take_while(|folder| self.boundary.root().is_some_and(|top| folder.starts_with(top)));
        let outer: Vec<_> =
            above.map(|folder| Gitignore::new(folder.join(IGNORE_FILE)).0).collect();
        let is_ignored = move |entry: &DirEntry| {
            let mut verdicts =
                outer.iter().map(|file| file.matched(entry.path(), entry.path().is_dir()));
            verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
        };
        // The standard filters would skip dotfiles, the lock file too, and read the user's git settings.
        let walk = WalkBuilder::new(root)
            .standard_filters(false)
            .add_custom_ignore_filename(IGNORE_FILE)
            .filter_entry(move |entry| !is_never_taken(entry.file_name()) && !is_ignored(entry))
            .build();

        let mut targets = Vec::new();
        for entry in walk {
            let entry = entry.context("cannot read the source")?;
            let (path, metadata) = (entry.path().to_owned(), entry.metadata()?);
            // A pattern can match below a linked folder, whose own name it does not match.
            let may_hold_matches = self.is_survey && metadata.is_symlink() && path.is_dir();
            if !is_wanted(&path) && !may_hold_matches {
                continue;
            }
            if metadata.is_dir() {
                self.entries.insert(path, Entry::Folder);
            } else if metadata.is_file() {
                self.add(path, Entry::File, metadata.len())?;
            } else if metadata.is_symlink() && path.exists() {
                let target = self.boundary.resolve(&path)?;
                targets.push(target.clone());
                self.add(path, Entry::Link(target), 0)?;
            }
        }
        targets.iter().try_for_each(|target| self.take_real(target))
    }

    fn add(&mut self, path: PathBuf, entry: Entry, bytes: u64) -> Result<()> {
        if self.entries.insert(path, entry).is_none() {
            self.size.add_file(bytes)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_after_the_hundred_thousandth_is_refused() {
        let mut size = Size::default();
        (0..100_000).try_for_each(|_| size.add_file(1)).unwrap();
        assert!(size.add_file(1).unwrap_err().to_string().contains("100,000 files"));
    }
}
