//! Requests, as they lie in their stream.

use bytes::Bytes;
use protocol::{
    EnvironmentName, Timestamp,
    event::{EventData, EventType},
    request::Verb,
    subject,
};
use serde::Serialize;
use uuid::Uuid;

use crate::{Result, Store, format, layout::Stream};

pub struct StoredRequest {
    pub sequence: u64,
    /// The subject's third token, which may be anything.
    pub verb: String,
    pub body: Bytes,
}

pub fn filter(environment: &EnvironmentName) -> String {
    Stream::Requests.subject(format!("*.{environment}"))
}

impl Store {
    pub async fn submit(
        &self,
        verb: Verb,
        environment: &EnvironmentName,
        body: &impl Serialize,
    ) -> Result<()> {
        self.publish(
            &subject::request(verb, environment),
            &Uuid::new_v4().to_string(),
            format::json(body),
        )
        .await
        .map(drop)
    }

    pub async fn next_request(
        &self,
        environment: &EnvironmentName,
        after: u64,
    ) -> Result<Option<StoredRequest>> {
        let message = self.next(Stream::Requests, &filter(environment), after).await?;
        Ok(message.map(|message| StoredRequest {
            sequence: message.sequence,
            verb: message.subject.split('.').nth(2).unwrap_or_default().to_owned(),
            body: message.payload,
        }))
    }

    /// Turns down a request whose subject names no environment, where its sender would listen.
    pub async fn reject_stray(&self, name: &str, sequence: u64, data: EventData) -> Result<()> {
        let is_literal = name.split('.').all(|token| !matches!(token, "" | "*" | ">"));
        let name = if is_literal { name } else { "_" };
        let id = format!("stray-{sequence}");
        let event = self.event(&id, name, EventType::Rejected, Timestamp::now(), data);
        self.publish(&Stream::Events.subject(format!("{name}.rejected")), &id, event)
            .await
            .map(drop)
    }
}
