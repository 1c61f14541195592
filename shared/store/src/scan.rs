//! Reading very many messages.
//!
//! A read from the leader is a round trip for each message, and a consumer sends them in bulk. So a
//! long scan takes its middle from a consumer, for as long as that works. It always ends with the
//! leader, so it is whole and current even if the consumer lags, fails or is not allowed.

use std::time::Duration;

use async_nats::jetstream::{
    consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull},
    message::StreamMessage,
};
use futures_util::StreamExt;

use crate::{Result, Store, layout::Stream};

const BATCH: usize = 256;
/// A refused permission is no answer at all.
const CONSUMER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Scan {
    store: Store,
    stream: Stream,
    filter: String,
    after: u64,
    phase: Phase,
}

enum Phase {
    /// Most scans end within it.
    FirstBatch,
    Bulk {
        consumer: Box<PullConsumer>,
        received: u64,
    },
    Rest,
    Done,
}

impl Store {
    pub(crate) fn scan(&self, stream: Stream, filter: String) -> Scan {
        Scan { store: self.clone(), stream, filter, after: 0, phase: Phase::FirstBatch }
    }
}

impl Scan {
    pub async fn next_batch(&mut self) -> Result<Option<Vec<StreamMessage>>> {
        let mut batch = Vec::new();
        match self.phase {
            Phase::Done => return Ok(None),
            Phase::Bulk { .. } => {
                if self.pull(&mut batch).await.is_none() || batch.is_empty() {
                    self.phase = Phase::Rest;
                }
            }
            Phase::FirstBatch | Phase::Rest => self.ask_leader(&mut batch).await?,
        }
        Ok(Some(batch))
    }

    async fn ask_leader(&mut self, batch: &mut Vec<StreamMessage>) -> Result<()> {
        while batch.len() < BATCH {
            let Some(message) = self.store.next(self.stream, &self.filter, self.after).await?
            else {
                self.phase = Phase::Done;
                return Ok(());
            };
            self.after = message.sequence;
            batch.push(message);
        }
        if let Phase::FirstBatch = self.phase {
            self.phase = self.bulk().await.unwrap_or(Phase::Rest);
        }
        Ok(())
    }

    async fn bulk(&self) -> Option<Phase> {
        let config = pull::Config {
            filter_subject: self.filter.clone(),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: self.after + 1 },
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(10),
            memory_storage: true,
            num_replicas: 1,
            ..pull::Config::default()
        };
        let stream = self.store.stream(self.stream).await.ok()?;
        let consumer = tokio::time::timeout(CONSUMER_TIMEOUT, stream.create_consumer(config))
            .await
            .ok()?
            .ok()?;
        Some(Phase::Bulk { consumer: Box::new(consumer), received: 0 })
    }

    /// None once anything has gone wrong, such as a delivery that was lost on the way.
    async fn pull(&mut self, batch: &mut Vec<StreamMessage>) -> Option<()> {
        let Phase::Bulk { consumer, received } = &mut self.phase else { return None };
        let mut deliveries =
            consumer.fetch().max_messages(BATCH).max_bytes(8 << 20).messages().await.ok()?;
        while let Some(delivery) =
            tokio::time::timeout(CONSUMER_TIMEOUT, deliveries.next()).await.ok()?
        {
            let delivery = delivery.ok()?;
            let info =
                delivery.info().ok().filter(|info| info.consumer_sequence == *received + 1)?;
            let (sequence, time) = (info.stream_sequence, info.published);
            let async_nats::Message { subject, headers, payload, .. } = delivery.message;
            batch.push(StreamMessage {
                subject,
                sequence,
                headers: headers.unwrap_or_default(),
                payload,
                time,
            });
            (*received, self.after) = (*received + 1, sequence);
        }
        Some(())
    }
}
