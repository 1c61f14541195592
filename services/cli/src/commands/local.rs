//! The commands that need no broker.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use project::{Project, bundle};
use protocol::{event::Event, request, status::EnvironmentStatus};
use schemars::schema_for;
use serde_json::json;

use super::Session;
use crate::{
    arguments::{GraphFormat, SchemaName},
    print, render,
};

fn stacks_as_json(project: &Project) -> serde_json::Value {
    let stack = |stack: &project::Stack| json!({"path": stack.settings.path, "depends_on": stack.outline.upstream});
    json!({"stacks": BTreeMap::from_iter(project.stacks.iter().map(|(name, one)| (name, stack(one))))})
}

impl Session {
    pub(super) fn validate(&self, folder: &Path) -> Result<()> {
        let mut project = Project::open(folder)?;
        project.bind(&"validate".parse()?, &request::Variables::default())?;
        bundle::pack(&project, std::io::sink())?;
        let valid = format!(
            "{} is valid: {}",
            folder.display(),
            print::count(project.stacks.len() as u64, "stack")
        );
        print::either(self.json, &stacks_as_json(&project), |_| valid)
    }

    pub(super) fn graph(&self, folder: &Path, format: GraphFormat) -> Result<()> {
        let project = Project::open(folder)?;
        print::either(self.json, &stacks_as_json(&project), |_| render::graph(&project, format))
    }
}

pub fn schema(name: SchemaName) -> Result<()> {
    print::json(&match name {
        SchemaName::Manifest => project::schema(),
        SchemaName::Up => schema_for!(request::Up),
        SchemaName::Plan => schema_for!(request::Plan),
        SchemaName::Apply => schema_for!(request::Apply),
        SchemaName::Cancel => schema_for!(request::Cancel),
        SchemaName::Destroy => schema_for!(request::Destroy),
        SchemaName::Drift => schema_for!(request::Drift),
        SchemaName::Extend => schema_for!(request::Extend),
        SchemaName::Recover => schema_for!(request::Recover),
        SchemaName::Event => schema_for!(Event),
        SchemaName::Status => schema_for!(EnvironmentStatus),
    })
}
