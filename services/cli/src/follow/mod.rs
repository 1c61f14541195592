//! Sending a request and staying with its run.

mod lines;
mod liveness;
mod progress;

use std::{collections::BTreeMap, pin::Pin, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use lifecycle::{HistoryEntry, Role};
pub use lines::LogReader;
use liveness::Liveness;
use progress::Progress;
use protocol::{
    EnvironmentName, RunId,
    event::{Event, EventData},
    report::{Report, RunKind, RunResult},
    request::Verb,
};
use store::{Patience, Store, Tail};
use uuid::Uuid;

use crate::{arguments::Run, print};

/// A run goes on through an outage of the broker, and so does whoever follows it.
pub fn patient(store: Store) -> Store {
    store.with_patience(Patience::For(Duration::from_secs(10 * 60)))
}

/// A wait between two looks that grows while nothing happens.
#[derive(Default)]
pub struct Pause(Duration);

impl Pause {
    pub async fn wait(&mut self) {
        self.0 = (self.0 * 3 / 2).clamp(Duration::from_millis(5), Duration::from_millis(250));
        tokio::time::sleep(self.0).await;
    }
}

pub enum Answer {
    /// With the run that it started or stopped.
    Accepted(Option<RunId>),
    Rejected(Box<EventData>),
    /// No worker is there to take it yet.
    Queued,
}

pub struct Sent {
    store: Store,
    environment: EnvironmentName,
    verb: Verb,
    id: String,
    pub run: RunId,
    events: Tail<Event>,
    /// It repeats a request that was taken before, so there will be no answer of its own.
    is_repeat: bool,
    termination: Pin<Box<dyn Future<Output = ()>>>,
}

impl Sent {
    pub async fn send<B: serde::Serialize>(
        store: &Store,
        arguments: &Run,
        verb: Verb,
        body: impl FnOnce(Option<String>) -> B,
    ) -> Result<Self> {
        let environment = arguments.target.environment.clone();
        let id = arguments.id.clone().unwrap_or_else(|| Uuid::new_v4().to_string());
        let run = RunId::of_request(&environment, &id);
        let mut events = patient(store.clone()).events(&environment);
        events.skip_to_end().await?;
        let is_repeat = arguments.id.is_some()
            && (store.environment(&environment).await?.is_some_and(|record| record.recalls(run))
                || store.past_request(&environment, run).await?.is_some());

        let termination = Box::pin(worker::process::termination()?);
        store
            .submit(verb, &environment, &body(Some(id.clone())))
            .await
            .context("cannot send the request")?;
        let sent = Self {
            store: patient(store.clone()),
            environment,
            verb,
            id,
            run,
            events,
            is_repeat,
            termination,
        };
        // A destroy that is taken for the up of the same id must not pass as done.
        if let Some(kind) = verb.run_kind().filter(|_| is_repeat) {
            let earlier = sent.report_now(run).await?.kind;
            ensure!(
                earlier == kind,
                "the id {} is that of an earlier {earlier}; give this {kind} its own",
                sent.id
            );
        }
        Ok(sent)
    }

    /// With `may_queue` it is no error that no worker is running.
    pub async fn answer(&mut self, may_queue: bool) -> Result<Answer> {
        let Self { store, id, events, verb, termination, environment, .. } = self;
        if self.is_repeat {
            return Ok(Answer::Accepted(
                Some(self.run).filter(|_| !matches!(verb, Verb::Cancel | Verb::Extend)),
            ));
        }
        let wait = async {
            let (mut pause, mut liveness) = (Pause::default(), Liveness::new(may_queue));
            loop {
                while let Some(Event { event_type, data, .. }) = events.next().await? {
                    match event_type.as_str() {
                        _ if data.request.as_ref() != Some(id) => {}
                        "ebb.accepted" => return Ok(Answer::Accepted(data.run)),
                        "ebb.rejected" => return Ok(Answer::Rejected(Box::new(data))),
                        _ => {}
                    }
                }
                if let Some(role) = liveness.missing(store, [Role::of_request(*verb)], None).await?
                {
                    let problem = format!(
                        "no {role} is running; the request stays queued until an ebb-{role} starts"
                    );
                    ensure!(may_queue, problem);
                    print::note(format!("warning: {problem}"));
                    return Ok(Answer::Queued);
                }
                pause.wait().await;
            }
        };
        unless_detached(wait, termination, environment).await
    }

    /// The report as it is once the request is accepted or refused.
    pub async fn first_report(&mut self) -> Result<Report> {
        match self.answer(true).await? {
            Answer::Rejected(data) => data.report.context(data.reason.unwrap_or_default()),
            Answer::Accepted(_) => self.report_now(self.run).await,
            Answer::Queued => Ok(Report {
                environment: self.environment.clone(),
                run: self.run,
                kind: self.verb.run_kind().unwrap_or(RunKind::Up),
                result: RunResult::Running,
                reason: Some("waiting for a worker".into()),
                refusal: None,
                plan: None,
                stacks: BTreeMap::new(),
            }),
        }
    }

    pub async fn report_now(&self, run: RunId) -> Result<Report> {
        let mut pause = Pause::default();
        loop {
            let record = self
                .store
                .environment(&self.environment)
                .await?
                .context("the environment is gone")?;
            if let Some(report) = record.report(run) {
                return Ok(report);
            }
            match self.store.past_request(&self.environment, run).await? {
                Some(HistoryEntry::Run(history)) => return Ok(history.report),
                // It has ended, and its entry is about to be published.
                None if record.recalls(run) => pause.wait().await,
                _ => bail!("the id {} is that of a request that started no run", self.id),
            }
        }
    }

    /// Shows a run's progress, and gives its final report.
    pub async fn follow(&mut self, run: RunId, verbose: bool) -> Result<Report> {
        if run == self.run
            && let Answer::Rejected(data) = self.answer(false).await?
        {
            return data.report.context(data.reason.unwrap_or_default());
        }
        let mut progress = Progress::new(verbose);
        if self.is_repeat {
            let report = self.report_now(run).await?;
            if report.result != RunResult::Running {
                progress.finish(&report);
                return Ok(report);
            }
        }
        let Self { store, events, termination, environment, .. } = self;
        let watch = watch(store, environment, run, events, &mut progress);
        let report = unless_detached(watch, termination, environment).await?;
        progress.finish(&report);
        Ok(report)
    }
}

async fn watch(
    store: &Store,
    environment: &EnvironmentName,
    run: RunId,
    events: &mut Tail<Event>,
    progress: &mut Progress,
) -> Result<Report> {
    let (mut logs, mut pause, mut liveness) =
        (LogReader::new(store, environment, run, None), Pause::default(), Liveness::new(false));
    loop {
        // Read first, so that no stack is shown to end before its events and log.
        let record = store.environment(environment).await?.context("the environment is gone")?;
        let mut ended = None;
        while let Some(event) = events.next().await? {
            if event.data.run == Some(run) {
                progress.event(&event);
                ended = ended.or(event.data.report);
                pause = Pause::default();
            }
        }
        while let Some(batch) = logs.next().await? {
            progress.log(&batch);
        }
        if let Some(report) = ended {
            return Ok(report);
        }
        if let Some(report) = record.report(run) {
            progress.update(&report);
        }
        let in_flight = record.steps.values().next().map(|step| step.role);
        if let Some(role) = liveness.missing(store, record.needed_roles(), in_flight).await? {
            bail!(
                "no {role} is running; the run goes on once an ebb-{role} starts\n  hint: follow it then with `ebb logs {environment} -f`"
            );
        }
        pause.wait().await;
    }
}

async fn unless_detached<T>(
    work: impl Future<Output = Result<T>>,
    termination: impl Future,
    environment: &EnvironmentName,
) -> Result<T> {
    tokio::select! {
        outcome = work => outcome,
        _ = termination => {
            bail!("detached; the run goes on\n  follow it: ebb logs {environment} -f\n  stop it:   ebb cancel {environment}")
        }
    }
}
