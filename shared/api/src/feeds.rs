//! Server-sent events. A feed's whole position is in each event's id, so any server can resume it.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use axum::{
    extract::{FromRequestParts, Path, Query},
    http::request::Parts,
    response::{
        IntoResponse, Response, Sse,
        sse::{self, KeepAlive},
    },
};
use protocol::{RunId, StackName, log::LogBatch};
use serde::Deserialize;
use store::{Patience, Store, Tail};
use tokio::sync::mpsc;

use crate::{
    Call, Frame, Result,
    environments::{existing, report_of},
    routes::Part,
};

/// Then the client has to come again, and so to show its token again.
const LIFETIME: Duration = Duration::from_secs(5 * 60);
/// A run goes on through an outage of the broker, and so does whoever follows it.
pub(crate) const OUTAGE: Duration = Duration::from_secs(10 * 60);

/// The last event and log batch that were sent, from `Last-Event-ID`.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub events: u64,
    pub logs: u64,
}

impl<S: Sync> FromRequestParts<S> for Position {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let read = || {
            let (events, logs) =
                parts.headers.get("last-event-id")?.to_str().ok()?.split_once('.')?;
            Some(Self { events: events.parse().ok()?, logs: logs.parse().ok()? })
        };
        Ok(read().unwrap_or_default())
    }
}

pub(crate) struct Sink {
    sender: mpsc::Sender<sse::Event>,
    pub position: Position,
    /// Lines sent, by step and attempt. Two workers may have stored the same ones.
    lines: HashMap<(u64, u32), u64>,
    pause: Duration,
}

impl Sink {
    pub async fn send(&mut self, frame: Frame) {
        let event = sse::Event::default()
            .event(frame.name())
            .id(format!("{}.{}", self.position.events, self.position.logs));
        self.pause = Duration::ZERO;
        // A reader that has left ends the feed in `feed`.
        let _ = self.sender.send(event.json_data(frame).expect("a frame is always JSON")).await;
    }

    /// A wait between two looks that grows while nothing happens.
    pub async fn rest(&mut self) {
        self.pause =
            (self.pause * 3 / 2).clamp(Duration::from_millis(10), Duration::from_millis(250));
        tokio::time::sleep(self.pause).await;
    }

    pub(crate) async fn send_logs(&mut self, logs: &mut Tail<LogBatch>) -> Result<()> {
        while let Some(mut batch) = logs.next().await? {
            let sent = self.lines.entry((batch.step_id, batch.attempt)).or_default();
            let end = batch.offset + batch.lines.len() as u64;
            let start = (*sent).clamp(batch.offset, end);
            batch.lines.drain(..(start - batch.offset) as usize);
            (batch.offset, *sent, self.position.logs) = (start, end.max(*sent), logs.position());
            self.send(Frame::Log(batch)).await;
        }
        Ok(())
    }
}

/// Answers with what `fill` sends. It returns once there is nothing more to come.
pub(crate) fn feed<F>(position: Position, fill: impl FnOnce(Sink) -> F) -> Response
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, mut receiver) = mpsc::channel(4);
    let closer = sender.clone();
    let filling = fill(Sink { sender, position, lines: HashMap::new(), pause: Duration::ZERO });
    tokio::spawn(async move {
        let frame = tokio::select! {
            outcome = filling => outcome.map_or_else(Frame::Problem, |()| Frame::End {}),
            _ = tokio::time::timeout(LIFETIME, closer.closed()) => return,
        };
        let last = sse::Event::default().event(frame.name()).json_data(frame);
        let _ = closer.send(last.expect("a frame is always JSON")).await;
    });
    let events = futures_util::stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
    });
    // A proxy that buffers would hold the events back.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default()))
        .into_response()
}

pub(crate) fn patient(store: Store) -> Store {
    store.with_patience(Patience::For(OUTAGE))
}

#[derive(Deserialize)]
pub(crate) struct Options {
    pub after: Option<u64>,
    stack: Option<StackName>,
    #[serde(default)]
    follow: bool,
}

pub(crate) async fn events(
    call: Call,
    position: Position,
    Query(options): Query<Options>,
) -> Response {
    send_events(call, position, options.after.unwrap_or(0), options.follow)
}

pub fn send_events(
    Call { store, name, .. }: Call,
    position: Position,
    after: u64,
    follow: bool,
) -> Response {
    let mut events = patient(store).events(&name).after(position.events.max(after));
    feed(position, async move |mut sink| {
        loop {
            while let Some(event) = events.next().await? {
                sink.position.events = events.position();
                sink.send(Frame::Event(Box::new(event))).await;
            }
            if !follow {
                return Ok(());
            }
            sink.rest().await;
        }
    })
}

pub(crate) async fn logs(
    call: Call,
    Path((_, run)): Part<RunId>,
    position: Position,
    Query(options): Query<Options>,
) -> Result<Response> {
    send_log(call, run, position, options.stack, options.follow).await
}

pub async fn send_log(
    Call { store, name, .. }: Call,
    run: RunId,
    position: Position,
    stack: Option<StackName>,
    follow: bool,
) -> Result<Response> {
    existing(&store, &name).await?;
    report_of(&store, &name, run).await?;
    let store = if follow { patient(store) } else { store };
    let mut logs = store.logs(&name, run, stack.as_ref()).after(position.logs);
    Ok(feed(position, async move |mut sink| {
        loop {
            // A step's log is stored before its result, so what is read after the end is whole.
            let is_over = !follow
                || !store.environment(&name).await?.is_some_and(|record| record.has_run(run));
            sink.send_logs(&mut logs).await?;
            if is_over {
                return Ok(());
            }
            sink.rest().await;
        }
    }))
}
