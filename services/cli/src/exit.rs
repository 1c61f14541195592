//! The exit codes. Scripts rely on them.

use protocol::report::{Refusal, Report, RunResult};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done = 0,
    /// Also bad input or usage.
    Failed = 1,
    /// With `--detailed-exitcode` only.
    Changes = 2,
    AwaitingApproval = 3,
    /// Something newer has happened, and nothing is wrong.
    Overtaken = 4,
}

impl From<Option<Refusal>> for Exit {
    fn from(refusal: Option<Refusal>) -> Self {
        match refusal {
            Some(Refusal::Stale | Refusal::OutOfOrder) => Self::Overtaken,
            Some(Refusal::Invalid | Refusal::Unsafe | Refusal::Policy) | None => Self::Failed,
        }
    }
}

impl From<&Report> for Exit {
    fn from(report: &Report) -> Self {
        match report.result {
            RunResult::Running | RunResult::Succeeded => Self::Done,
            RunResult::Failed => Self::Failed,
            RunResult::AwaitingApproval => Self::AwaitingApproval,
            RunResult::Cancelled | RunResult::Superseded => Self::Overtaken,
            RunResult::Refused => report.refusal.into(),
        }
    }
}
