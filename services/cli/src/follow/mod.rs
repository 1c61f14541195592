//! Sending a request and staying with its run.

mod conclusion;
mod progress;

use std::{collections::BTreeMap, pin::Pin, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use api::{Client, Frame, Receipt, WorkerInfo};
pub use conclusion::conclusion;
use futures_util::{StreamExt, stream};
use lifecycle::Role;
use progress::Progress;
use protocol::{
    RunId,
    event::EventData,
    report::{Report, RunKind, RunResult},
    request::Verb,
};
use tokio::time::{Instant, sleep, timeout};

use crate::{arguments::Run, print};

/// Long enough for a worker to be restarted.
const WORKER_GRACE: Duration = Duration::from_secs(15);
/// How often running times are drawn again.
const TICK: Duration = Duration::from_millis(250);

pub enum Answer {
    /// With the run that it started or stopped.
    Accepted(Option<RunId>),
    Rejected(Box<EventData>),
    /// No worker is there to take it yet.
    Queued,
}

pub struct Sent {
    request: Request,
    pub run: RunId,
    termination: Pin<Box<dyn Future<Output = ()>>>,
}

struct Request {
    client: Client,
    verb: Verb,
    receipt: Receipt,
}

impl Sent {
    pub async fn send<B: serde::Serialize>(
        client: &Client,
        arguments: &Run,
        verb: Verb,
        body: impl FnOnce(Option<String>) -> B,
    ) -> Result<Self> {
        let termination = Box::pin(worker::process::termination()?);
        let path = format!("/environments/{}/{verb}", arguments.target.environment);
        let receipt: Receipt = client
            .post(&path, &body(arguments.id.clone()))
            .await
            .context("cannot send the request")?;
        let sent = Self {
            run: receipt.run,
            request: Request { client: client.clone(), verb, receipt },
            termination,
        };
        // A destroy that is taken for the up of the same id must not pass as done.
        let Receipt { request: id, is_repeat, .. } = &sent.request.receipt;
        if let Some(kind) = verb.run_kind().filter(|_| *is_repeat) {
            let earlier = sent.report_now(sent.run).await?.kind;
            ensure!(
                earlier == kind,
                "the id {id} is that of an earlier {earlier}; give this {kind} its own"
            );
        }
        Ok(sent)
    }

    /// With `may_queue` it is no error that no worker is running.
    pub async fn answer(&mut self, may_queue: bool) -> Result<Answer> {
        let request = &self.request;
        if request.receipt.is_repeat {
            return Ok(Answer::Accepted(request.verb.run_kind().map(|_| self.run)));
        }
        let role = tokio::select! {
            answer = request.answer() => return answer,
            role = request.missing_worker(if may_queue { Duration::ZERO } else { WORKER_GRACE }) => role,
            () = &mut self.termination => return Err(request.detached()),
        };
        let problem =
            format!("no {role} is running; the request stays queued until an ebb-{role} starts");
        ensure!(may_queue, problem);
        print::note(format!("warning: {problem}"));
        Ok(Answer::Queued)
    }

    /// The report as it is once the request is accepted or refused.
    pub async fn first_report(&mut self) -> Result<Report> {
        match self.answer(true).await? {
            Answer::Rejected(data) => data.report.context(data.reason.unwrap_or_default()),
            Answer::Accepted(_) => self.report_now(self.run).await,
            Answer::Queued => Ok(Report {
                environment: self.request.receipt.environment.clone(),
                run: self.run,
                kind: self.request.verb.run_kind().unwrap_or(RunKind::Up),
                result: RunResult::Running,
                reason: Some("waiting for a worker".into()),
                refusal: None,
                plan: None,
                stacks: BTreeMap::new(),
            }),
        }
    }

    pub async fn report_now(&self, run: RunId) -> Result<Report> {
        let Request { client, receipt: Receipt { environment, request, .. }, .. } = &self.request;
        let found = client.find(&format!("/environments/{environment}/runs/{run}")).await?;
        found.with_context(|| format!("the id {request} is that of a request that started no run"))
    }

    /// Shows a run's progress, and gives its final report.
    pub async fn follow(&mut self, run: RunId, verbose: bool) -> Result<Report> {
        if run == self.run
            && let Answer::Rejected(data) = self.answer(false).await?
        {
            return data.report.context(data.reason.unwrap_or_default());
        }
        tokio::select! {
            report = self.request.watch(run, Progress::new(verbose)) => report,
            () = &mut self.termination => Err(self.request.detached()),
        }
    }
}

impl Request {
    async fn answer(&self) -> Result<Answer> {
        let Receipt { environment, request, after, .. } = &self.receipt;
        let mut feed = self
            .client
            .feed(format!("/environments/{environment}/events?follow=true&after={after}"))
            .await?;
        loop {
            let frame = feed.next().await?.context("the server has ended its events")?;
            let Frame::Event(event) = frame else { continue };
            match event.event_type.as_str() {
                _ if event.data.request.as_ref() != Some(request) => {}
                "ebb.accepted" => return Ok(Answer::Accepted(event.data.run)),
                "ebb.rejected" => return Ok(Answer::Rejected(Box::new(event.data))),
                _ => {}
            }
        }
    }

    /// Resolves once no worker has been there to take the request for `grace`.
    async fn missing_worker(&self, grace: Duration) -> Role {
        let (role, mut seen_at) = (Role::of_request(self.verb), Instant::now());
        loop {
            sleep(TICK).await;
            match self.client.get::<Vec<WorkerInfo>>("/workers").await {
                Ok(workers) if workers.iter().all(|worker| worker.role != role.to_string()) => {
                    if seen_at.elapsed() >= grace {
                        return role;
                    }
                }
                _ => seen_at = Instant::now(),
            }
            sleep(3 * TICK).await;
        }
    }

    async fn watch(&self, run: RunId, mut progress: Progress) -> Result<Report> {
        let Receipt { environment, after, .. } = &self.receipt;
        let feed = self
            .client
            .feed(format!("/environments/{environment}/runs/{run}/progress?after={after}"))
            .await?;
        // As a stream, a wait for the next frame outlasts each tick.
        let frames = stream::try_unfold(feed, async |mut feed| {
            anyhow::Ok(feed.next().await?.map(|frame| (frame, feed)))
        });
        let (mut frames, mut latest) = (std::pin::pin!(frames), None);
        loop {
            latest.iter().for_each(|report| progress.update(report));
            let Ok(frame) = timeout(TICK, frames.next()).await else { continue };
            match frame.transpose()? {
                Some(Frame::Event(event)) => progress.event(&event),
                Some(Frame::Log(batch)) => progress.log(&batch),
                Some(Frame::Report(report)) => latest = Some(report),
                Some(Frame::Missing(role)) => bail!(
                    "no {role} is running; the run goes on once an ebb-{role} starts\n  hint: follow it then with `ebb logs {environment} -f`"
                ),
                Some(_) => {}
                None => return latest.context("the request started no run"),
            }
        }
    }

    fn detached(&self) -> anyhow::Error {
        let environment = &self.receipt.environment;
        anyhow::anyhow!(
            "detached; the run goes on\n  follow it: ebb logs {environment} -f\n  stop it:   ebb cancel {environment}"
        )
    }
}
