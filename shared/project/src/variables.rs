//! Binding a project to one environment and one request's variables.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result, bail, ensure};
use protocol::{EnvironmentName, request::Variables};
use terraform::{Setting, Values, Variable, parse_var_file};

use crate::{Input, Project, backend, yaml::suggest};

impl Project {
    pub fn bind(&mut self, environment: &EnvironmentName, variables: &Variables) -> Result<()> {
        let mut values = Values::new();
        for file in &variables.var_file {
            values.extend(parse_var_file(&file.name, &file.text)?);
        }
        values.extend(
            variables
                .variables
                .iter()
                .map(|(name, value)| (name.clone(), Setting::Json(value.clone()))),
        );

        for (name, value) in &values {
            self.set(name, |_| Ok(value.clone()))?;
        }
        for (name, text) in &variables.var {
            self.set(name, |variable| Setting::from_text(text, variable))?;
        }
        for (name, stack) in &mut self.stacks {
            let settings = &mut stack.settings;
            for (variable, _) in
                settings.inputs.iter().filter(|(_, input)| **input == Input::EnvironmentName)
            {
                settings
                    .values
                    .insert(variable.clone(), Setting::Json(environment.as_str().into()));
            }
            if let (Some(config), Some(backend)) =
                (&mut settings.own_backend, &stack.module.backend)
            {
                config
                    .values_mut()
                    .for_each(|value| *value = backend::fill_in(value, environment, name));
                let address = backend::address(backend, config, settings.env.get("TF_WORKSPACE"));
                stack.outline.backend = Some(address.with_context(|| format!("stack {name}"))?);
            }
        }
        self.share_sensitivity()?;
        self.check_backends()
    }

    fn set(&mut self, name: &str, value: impl Fn(Variable) -> Result<Setting>) -> Result<()> {
        let mut is_taken = false;
        for (stack_name, stack) in &mut self.stacks {
            let declared = stack.settings.declared.get(name).copied();
            // In a module that does not parse, the engine has the better message.
            let Some(variable) = declared.or(stack.module.has_errors.then(Variable::default))
            else {
                continue;
            };
            ensure!(
                !stack.settings.inputs.contains_key(name),
                "the variable `{name}` of stack {stack_name} is set by an input, so the request cannot set it"
            );
            let value =
                value(variable).with_context(|| format!("cannot read the variable `{name}`"))?;
            stack.settings.values.insert(name.to_owned(), value);
            is_taken = true;
        }
        if !is_taken {
            let declared: BTreeSet<_> =
                self.stacks.values().flat_map(|stack| stack.settings.declared.keys()).collect();
            bail!(
                "no stack declares a variable `{name}`\n  hint: {}",
                suggest(name, declared.into_iter().map(String::as_str))
            );
        }
        Ok(())
    }

    /// A value that one stack marks as sensitive is hidden in every stack that is given it.
    fn share_sensitivity(&mut self) -> Result<()> {
        let marked = self
            .stacks
            .values()
            .flat_map(|stack| &stack.settings.declared)
            .filter(|(_, variable)| variable.sensitive);
        let marked: BTreeSet<_> = marked.map(|(name, _)| name.clone()).collect();
        for stack in self.stacks.values_mut().filter(|_| !marked.is_empty()) {
            let from_files =
                values_in_files(&stack.folder, &stack.settings.var_files, &self.boundary)?;
            let values = from_files.iter().flatten().chain(&stack.settings.values);
            stack.settings.sensitive = values
                .filter(|(name, _)| marked.contains(*name))
                .flat_map(|(_, value)| value.leaves())
                .collect();
        }
        Ok(())
    }

    fn check_backends(&self) -> Result<()> {
        let own: Vec<_> = self
            .stacks
            .iter()
            .filter_map(|(name, stack)| Some((name, stack.outline.backend?)))
            .collect();
        for (index, (name, address)) in own.iter().enumerate() {
            if let Some((other, _)) = own[..index].iter().find(|(_, other)| other == address) {
                bail!(
                    "the stacks {other} and {name} have the same backend address\n  hint: put ${{stack}} in its `backend_config`"
                );
            }
        }
        Ok(())
    }
}

/// What the stack's own variable files set. A file that does not parse is left to the engine.
pub(crate) fn values_in_files(
    folder: &Path,
    var_files: &[String],
    boundary: &crate::Boundary,
) -> Result<Vec<Values>> {
    let mut names = var_files.to_vec();
    for entry in folder.read_dir()? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let stem = name.trim_end_matches(".json");
        if stem == "terraform.tfvars" || stem.ends_with(".auto.tfvars") {
            names.push(name);
        }
    }
    let read = |name: &String| parse_var_file(name, &boundary.read(&folder.join(name)).ok()?).ok();
    Ok(names.iter().filter_map(read).collect())
}
