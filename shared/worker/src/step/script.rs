//! The script that a stack's step runs.

use anyhow::{Context, Result};
use lifecycle::{Action, Details, Purpose, StackAssignment};
use project::Settings;
use shell_words::quote;
use terraform::Commands;

use super::prepare::hook_of;

pub fn script(action: Action, assignment: &StackAssignment, settings: &Settings) -> Result<String> {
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
    let unlock = assignment
        .stale_lock
        .as_ref()
        .filter(|_| action.writes_state())
        .map(|id| commands.unlock(id));
    Ok(commands.init() + &unlock.unwrap_or_default() + &work)
}
