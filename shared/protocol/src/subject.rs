//! The public subjects. All of them are held in JetStream.

use crate::{EnvironmentName, RunId, StackName, request::Verb};

/// Where to send a request.
pub fn request(verb: Verb, environment: &EnvironmentName) -> String {
    format!("ebb.request.{verb}.{environment}")
}

/// Asks whichever workers hold steps of the environment to stop them.
pub fn cancel_apply(environment: &EnvironmentName) -> String {
    format!("ebb.control.cancel-apply.{environment}")
}

/// Says that every step of the environment has exited and its state is stored.
pub fn cancel_ack(environment: &EnvironmentName) -> String {
    format!("ebb.control.cancel-ack.{environment}")
}

/// One type of event, or every type for `*`.
pub fn event(environment: &EnvironmentName, event_type: &str) -> String {
    format!("ebb.event.{environment}.{event_type}")
}

/// The logs of a run, or of one of its stacks.
pub fn logs(environment: &EnvironmentName, run: RunId, stack: Option<&StackName>) -> String {
    format!("ebb.log.{environment}.{run}.{}.*", stack.map_or("*", StackName::as_str))
}
