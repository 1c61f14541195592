//! The folder that nothing of a source may lie outside of.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use terraform::{Engine, Module};

#[derive(Clone, Debug)]
pub struct Boundary(Option<PathBuf>);

impl Boundary {
    /// The git repository that encloses a folder. Outside any, there is no boundary.
    pub fn enclosing(folder: &Path) -> Result<Self> {
        let folder = folder
            .canonicalize()
            .with_context(|| format!("cannot open the folder {}", folder.display()))?;
        Ok(Self(folder.ancestors().find(|above| above.join(".git").exists()).map(Path::to_owned)))
    }

    pub fn at(root: &Path) -> Result<Self> {
        Ok(Self(Some(root.canonicalize()?)))
    }

    pub fn root(&self) -> Option<&Path> {
        self.0.as_deref()
    }

    /// The path with every link followed, as long as that stays inside.
    pub(crate) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let real =
            path.canonicalize().with_context(|| format!("cannot open {}", self.show(path)))?;
        ensure!(
            self.root().is_none_or(|root| real.starts_with(root)),
            "{} leads out of the repository; move its target in, or name it in .terraformignore",
            self.show(path)
        );
        Ok(real)
    }

    pub(crate) fn read(&self, path: &Path) -> Result<String> {
        let text = fs::read_to_string(self.resolve(path)?);
        text.with_context(|| format!("cannot read {} as UTF-8 text", self.show(path)))
    }

    pub(crate) fn show(&self, path: &Path) -> String {
        let relative = self.root().and_then(|root| path.strip_prefix(root).ok());
        relative.filter(|path| !path.as_os_str().is_empty()).unwrap_or(path).display().to_string()
    }

    /// None where the folder has no file that the engine would read.
    pub(crate) fn read_module(&self, folder: &Path, engine: Engine) -> Result<Option<Module>> {
        let mut names = BTreeSet::new();
        for entry in
            fs::read_dir(folder).with_context(|| format!("cannot list {}", self.show(folder)))?
        {
            let entry = entry?;
            if !entry.path().is_dir() {
                names.extend(entry.file_name().into_string());
            }
        }
        let mut module = None;
        for name in Module::files_to_read(engine, &names) {
            // The engine accepts any bytes in a comment.
            let bytes = fs::read(self.resolve(&folder.join(name))?)
                .with_context(|| format!("cannot read {name}"))?;
            module
                .get_or_insert_with(Module::default)
                .add_file(name, &String::from_utf8_lossy(&bytes));
        }
        Ok(module)
    }
}
