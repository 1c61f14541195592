//! Gathering what a stack's step is given: its image, files, variables and script.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use lifecycle::{
    Action, Details, Environment, HookPoint, Outcome, Purpose, StackAssignment, Step, StepResult,
};
use project::Settings;
use runner::{Inputs, WORKSPACE};
use shell_words::quote;
use store::LogName;
use terraform::{Commands, OutputMap, files};

use super::{
    Preparation, Prepared,
    context::{Context, StackContext, Subject},
    values::Resolved,
};
use crate::{Worker, outputs};

type Variables = BTreeMap<String, String>;

impl Worker {
    pub(super) async fn prepare_stack(
        &self,
        environment: &Environment,
        step: &Step,
        assignment: StackAssignment,
    ) -> Result<Preparation> {
        let mut settings = match self.resolve(&assignment, step.action == Action::Apply).await? {
            Resolved::Known(settings) => *settings,
            Resolved::Outdated => {
                return Ok(Preparation::Settled(Box::new(Outcome::Outdated.into())));
            }
            Resolved::Waiting(outputs) => {
                let note =
                    Some(format!("waiting on {}", outputs[..outputs.len().min(8)].join(", ")));
                return Ok(Preparation::Settled(Box::new(StepResult {
                    note,
                    ..Outcome::Waiting.into()
                })));
            }
        };
        let image =
            self.choose_image(&mut settings, step.action, assignment.image.as_deref()).await?;
        let own_outputs: OutputMap = match &assignment.outputs {
            Some(outputs) => self.store.get_json(&outputs.all).await?,
            None => OutputMap::new(),
        };

        let mut secrets = settings.sensitive.clone();
        let mut env = settings.env.clone();
        for name in &settings.secrets {
            let value = self.secret(name).await?;
            secrets.insert(value.clone());
            env.insert(name.clone(), value);
        }
        env.extend(context_variables(environment, step, &assignment));
        if settings.own_backend.is_none() {
            let token = self.store.step_token(environment, step.attempt()).await?;
            env.extend(self.backend_variables(environment, step, &assignment, &token));
            secrets.insert(token);
        }

        let inputs = Inputs::new()?;
        env.extend(
            self.add_files(&inputs, step.action, &assignment, &settings, &own_outputs).await?,
        );
        let script = script(step.action, &assignment, &settings)?;
        ensure!(
            !script.contains('\0') && env.values().all(|value| !value.contains('\0')),
            "a setting holds a NUL byte"
        );
        inputs.set_script(&settings.folder, &env, &script)?;

        let hook_timeout = hook_of(step.action, &settings).and_then(|hook| hook.timeout);
        let StackAssignment { name, home, purpose, outputs, unconverged, .. } = assignment;
        let context = Context {
            log: LogName {
                environment: environment.name.clone(),
                run: step.run,
                stack: step.stack.clone(),
                attempt: step.attempt(),
            },
            action: step.action,
            timeout: hook_timeout.unwrap_or(settings.timeout),
            grace: self.settings.cancel_grace,
            secrets,
            own_secrets: outputs::sensitive_text(&own_outputs).collect(),
            subject: Subject::Stack(Box::new(StackContext {
                name,
                home,
                purpose,
                settings,
                outputs,
                unconverged,
            })),
        };
        Ok(Preparation::Ready(Box::new(Prepared { image, inputs, context })))
    }

    /// A plan pins every image of its stack, so that the later steps and the destroy get the same.
    async fn choose_image(
        &self,
        settings: &mut Settings,
        action: Action,
        substitute: Option<&str>,
    ) -> Result<String> {
        let stack_image = settings.image.clone().unwrap_or_default();
        let own = hook_of(action, settings)
            .and_then(|hook| hook.image.clone())
            .unwrap_or(stack_image.clone());
        if action == Action::Plan {
            for name in settings
                .hooks
                .iter()
                .filter_map(|hook| hook.image.clone())
                .chain([stack_image.clone()])
            {
                if !settings.pinned.contains_key(&name) {
                    settings.pinned.insert(
                        name.clone(),
                        self.runner.pin(self.named_or_default(&name)?).await?,
                    );
                }
            }
        }
        let pinned = match settings.pinned.get(&own) {
            Some(pinned) => self.runner.pin(pinned).await.map_err(anyhow::Error::from).with_context(|| {
                let name = self.named_or_default(&own).unwrap_or_default();
                format!("the pinned image of {name} can no longer be had; `ebb destroy` takes another with --image")
            }),
            None => Ok(self.runner.pin(self.named_or_default(&own)?).await?),
        };
        match substitute {
            // A hook keeps an image of its own for as long as that can be had.
            Some(substitute) if own == stack_image || pinned.is_err() => {
                Ok(self.runner.pin(substitute).await?)
            }
            _ => pinned,
        }
    }

    pub(super) fn named_or_default<'a>(&'a self, image: &'a str) -> Result<&'a str> {
        Some(image)
            .filter(|image| !image.is_empty())
            .or(self.settings.step_image.as_deref())
            .context("EBB_STEP_IMAGE is not set")
    }

    /// Given as variables, these are not frozen into a saved plan, as `-backend-config` would be.
    fn backend_variables(
        &self,
        environment: &Environment,
        step: &Step,
        assignment: &StackAssignment,
        token: &str,
    ) -> Variables {
        let server = self.settings.state_url.as_str().trim_end_matches('/');
        // About a minute for a save, after which the state is rescued from the container.
        let retries = if step.action.writes_state() { "14" } else { "4" };
        variables([
            ("TF_HTTP_ADDRESS", format!("{server}/state/{}/{}", environment.name, assignment.name)),
            ("TF_HTTP_USERNAME", step.attempt().to_string()),
            ("TF_HTTP_PASSWORD", token.to_owned()),
            ("TF_HTTP_RETRY_MAX", retries.to_owned()),
            ("TF_HTTP_RETRY_WAIT_MAX", "5".to_owned()),
        ])
    }

    /// Gives the variables that point to the files. A hook never gets the plan file itself.
    async fn add_files(
        &self,
        inputs: &Inputs,
        action: Action,
        assignment: &StackAssignment,
        settings: &Settings,
        outputs: &OutputMap,
    ) -> Result<Variables> {
        self.store.get_file(&assignment.workspace, &inputs.path(WORKSPACE)).await?;
        let plan = assignment.plan.as_ref();
        match action {
            Action::Hook(HookPoint::AfterPlan | HookPoint::BeforeApply, _) => {
                let json = plan
                    .and_then(|plan| plan.json.as_ref())
                    .context("the plan has no JSON form")?;
                self.store.get_file(json, &inputs.path(files::PLAN_JSON)).await?;
                return Ok(variables([("EBB_PLAN_JSON", format!("/ebb/in/{}", files::PLAN_JSON))]));
            }
            Action::Hook(HookPoint::AfterApply | HookPoint::BeforeDestroy, _) => {
                let values: BTreeMap<_, _> =
                    outputs.iter().map(|(name, output)| (name, &output.value)).collect();
                inputs.write("outputs.json", serde_json::to_vec(&values)?)?;
                return Ok(variables([("EBB_OUTPUTS", "/ebb/in/outputs.json".to_owned())]));
            }
            Action::Hook(..) => return Ok(Variables::new()),
            _ => {}
        }
        for (name, content) in Commands::value_files(&settings.values) {
            inputs.write(name, content)?;
        }
        if let Some(pending) =
            plan.and_then(|plan| plan.pending.as_ref()).filter(|_| action.writes_state())
        {
            self.store.get_file(&pending.file, &inputs.path(files::PLAN)).await?;
        }
        Ok(Variables::new())
    }
}

pub(super) fn variables<const N: usize>(pairs: [(&str, String); N]) -> Variables {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn hook_of(action: Action, settings: &Settings) -> Option<&project::Hook> {
    let Action::Hook(_, index) = action else { return None };
    settings.hooks.get(index)
}

/// docs/steps.md lists these, and a test holds it to that.
fn context_variables(
    environment: &Environment,
    step: &Step,
    assignment: &StackAssignment,
) -> Variables {
    variables([
        ("EBB_ENVIRONMENT", environment.name.to_string()),
        ("EBB_STACK", assignment.name.to_string()),
        ("EBB_RUN", step.run.to_string()),
        ("EBB_COMMIT", assignment.commit.clone().unwrap_or_default()),
        ("EBB_STEP", step.action.name().to_owned()),
        ("TF_IN_AUTOMATION", "1".to_owned()),
        ("TF_INPUT", "0".to_owned()),
        ("TF_DATA_DIR", ".terraform".to_owned()),
        ("CHECKPOINT_DISABLE", "1".to_owned()),
    ])
}

fn script(action: Action, assignment: &StackAssignment, settings: &Settings) -> Result<String> {
    const SAVE_ALWAYS: &str = "save_workspace || [ $status != 0 ] || status=1\nexit $status\n";
    let commands = Commands {
        engine: settings.engine,
        var_files: &settings.var_files,
        own_backend: settings.own_backend.as_ref(),
        refresh: assignment.refresh,
    };
    let has_plan = assignment.plan.as_ref().is_some_and(|plan| plan.pending.is_some());
    let work = match action {
        Action::Hook(..) => {
            let hook = hook_of(action, settings).context("the settings have no such hook")?;
            // With a trap, the shell waits for its interrupted command to clean up.
            let run = format!("trap 'exit 130' INT; {}", hook.run);
            return Ok(format!("run_all sh -ec {}\nstatus=$?\n{SAVE_ALWAYS}", quote(&run)));
        }
        Action::Init | Action::Fetch => "save_workspace\n".to_owned(),
        Action::Plan => [
            if assignment.expects_no_state { commands.expect_no_state() } else { String::new() },
            commands.plan(assignment.purpose == Purpose::Destroy),
            match assignment.details {
                Details::Never => String::new(),
                details => commands.show(details == Details::IfChanged),
            },
            "save_workspace\n".to_owned(),
        ]
        .concat(),
        Action::Apply => commands.apply() + SAVE_ALWAYS,
        Action::Destroy if has_plan => commands.apply() + "exit $status\n",
        Action::Destroy => commands.destroy() + "exit $status\n",
        Action::Import => {
            let known = assignment
                .unaccounted
                .iter()
                .filter_map(|one| Some((one.address.as_str(), one.id.as_deref()?)));
            commands.import(known) + "exit $status\n"
        }
    };
    Ok(commands.init() + &work)
}
