//! The messages that wake workers. Each only says "look": the record says what to do.

use std::time::Duration;

use async_nats::jetstream::{AckKind, Message, consumer::PullConsumer};
use futures_util::StreamExt;
use lifecycle::{Role, StepId};
use protocol::EnvironmentName;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Error, Result, Store,
    layout::{ACK_WAIT, ACKS, Stream},
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Task {
    pub environment: EnvironmentName,
    pub step: StepId,
}

pub struct Queue(PullConsumer);

pub struct Delivery(Message);

impl Store {
    async fn queue(&self, stream: Stream, name: &str) -> Result<Queue> {
        let consumer = self.jetstream.get_consumer_from_stream(name, stream.name()).await;
        consumer.map(Queue).map_err(|error| Error::Refused(format!("{error}; run `ebb setup`")))
    }

    pub async fn request_queue(&self, role: Role) -> Result<Queue> {
        self.queue(Stream::Requests, &role.to_string()).await
    }

    pub async fn task_queue(&self, role: Role) -> Result<Queue> {
        self.queue(Stream::Tasks, &role.to_string()).await
    }

    pub async fn ack_queue(&self) -> Result<Queue> {
        self.queue(Stream::Control, ACKS).await
    }

    /// The environments whose steps are asked to stop, as every worker hears of them. One that is
    /// missed costs only time, since holders also read the record.
    pub async fn stop_signals(
        &self,
    ) -> Result<impl futures_util::Stream<Item = EnvironmentName> + use<>> {
        let messages = self
            .client
            .subscribe(Stream::Control.subject("*.*"))
            .await
            .map_err(Error::unavailable)?;
        Ok(messages.filter_map(|message| async move {
            let (kind, name) = message.subject.rsplit_once('.')?;
            name.parse().ok().filter(|_| !kind.ends_with("cancel-ack"))
        }))
    }
}

impl Queue {
    /// Takes one message, so that none waits at a worker that has no room for it.
    pub async fn next(&self) -> Delivery {
        loop {
            let pull = async {
                let mut batch = self
                    .0
                    .batch()
                    .max_messages(1)
                    .expires(Duration::from_secs(3))
                    .messages()
                    .await?;
                batch.next().await.transpose()
            };
            match pull.await {
                Ok(Some(message)) => return Delivery(message),
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot take from a queue");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

impl Delivery {
    pub fn subject(&self) -> &str {
        &self.0.subject
    }

    pub fn sequence(&self) -> u64 {
        self.0.info().map_or(0, |info| info.stream_sequence)
    }

    pub fn body<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.0.payload)
            .map_err(|error| Error::damaged(self.subject(), error))
    }

    /// Keeps the message from other workers for as long as `work` takes.
    pub async fn while_doing<T>(&self, work: impl Future<Output = T>) -> T {
        let keep_alive = async {
            loop {
                tokio::time::sleep(ACK_WAIT / 3).await;
                self.answer(AckKind::Progress).await;
            }
        };
        tokio::select! {
            result = work => result,
            never = keep_alive => never,
        }
    }

    pub async fn done(&self) {
        self.answer(AckKind::Ack).await;
    }

    pub async fn again_in(&self, delay: Duration) {
        self.answer(AckKind::Nak(Some(delay))).await;
    }

    /// An answer that is lost only makes the message come again.
    async fn answer(&self, kind: AckKind) {
        if let Err(error) = self.0.ack_with(kind).await {
            tracing::debug!(%error, "cannot answer a delivery");
        }
    }
}
