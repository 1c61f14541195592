//! Environments' records: read, decide, compare-and-set, publish.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, stream};
use lifecycle::{Environment, Input};
use protocol::{EnvironmentName, Timestamp};

use crate::{Error, Result, Store, format, layout::Stream};

const READERS: usize = 32;

fn subject(name: impl std::fmt::Display) -> String {
    Stream::Records.subject(format!("environment.{name}"))
}

impl Store {
    pub async fn environment(&self, name: &EnvironmentName) -> Result<Option<Environment>> {
        Ok(self.read_value(&subject(name)).await?.map(|(environment, _)| environment))
    }

    /// Every record, by name, and apart from them the errors of those that cannot be read.
    pub async fn environments(&self) -> Result<(Vec<Environment>, Vec<Error>)> {
        let last = self.last(Stream::Records, &Stream::Records.subject(">")).await?;
        let last = last.map_or(0, |message| message.sequence);
        // Each read is a round trip, so many stretches of the stream are read at once.
        let length = (last / 256).max(64);
        let stretch =
            |after| tokio::spawn(self.clone().read_stretch(after, last.min(after + length)));
        let mut stretches =
            stream::iter((0..last).step_by(length as usize)).map(stretch).buffered(READERS);
        let mut read = Vec::new();
        while let Some(stretch) = stretches.next().await {
            read.extend(stretch.map_err(std::io::Error::from)??);
        }
        // A record that is written meanwhile moves to the end, and so is seen again, never missed.
        read.extend(self.clone().read_stretch(last, u64::MAX).await?);
        let (mut environments, mut errors) = (BTreeMap::new(), Vec::new());
        for record in read {
            match record {
                Ok(environment) => drop(environments.insert(environment.name.clone(), environment)),
                Err(error) => errors.push(error),
            }
        }
        Ok((environments.into_values().map(|boxed| *boxed).collect(), errors))
    }

    async fn read_stretch(
        self,
        mut after: u64,
        through: u64,
    ) -> Result<Vec<Result<Box<Environment>>>> {
        let mut records = Vec::new();
        while let Some(message) = self.next(Stream::Records, &subject("*"), after).await?
            && message.sequence <= through
        {
            after = message.sequence;
            records.push(format::decode(&message));
        }
        Ok(records)
    }

    /// Puts an input to an environment, publishes what follows, and gives the record after it.
    ///
    /// Every input is harmless the second time, so a write that timed out is simply decided again.
    pub async fn decide(&self, name: &EnvironmentName, input: Input) -> Result<Environment> {
        let (environment, revision) = self.commit(name, None, input).await?;
        let Some(through) = environment.outbox.last().map(|outgoing| outgoing.id) else {
            return Ok(environment);
        };
        for outgoing in &environment.outbox {
            self.send(&environment, outgoing).await?;
        }
        self.commit(name, Some((environment.clone(), revision)), Input::Published { through })
            .await?;
        Ok(environment)
    }

    /// Publishes whatever a worker that died left in the outbox.
    pub async fn flush(&self, name: &EnvironmentName) -> Result<Environment> {
        self.decide(name, Input::Published { through: 0 }).await
    }

    async fn commit(
        &self,
        name: &EnvironmentName,
        mut known: Option<(Environment, u64)>,
        input: Input,
    ) -> Result<(Environment, u64)> {
        let (subject, mut conflicts) = (subject(name), 0);
        loop {
            let stored = match known.take() {
                Some(known) => Some(known),
                None => self.read_value(&subject).await?,
            };
            let now = Timestamp::now();
            let (environment, revision) =
                stored.unwrap_or_else(|| (Environment::new(name.clone(), now), 0));
            let Some(next) = environment.decide(input.clone(), now) else {
                return Ok((environment, revision));
            };
            if let Some(revision) = self.write_value(&subject, &next, revision).await? {
                return Ok((next, revision));
            }
            conflicts += 1;
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..1 << conflicts.min(7)))).await;
        }
    }

    /// Removes a record, unless it has changed since it was read.
    pub async fn forget(&self, environment: &Environment) -> Result<()> {
        let subject = subject(&environment.name);
        let stored = self.read_value::<Environment>(&subject).await?;
        let Some((_, revision)) = stored.filter(|(stored, _)| stored == environment) else {
            return Ok(());
        };
        // A new record starts with no cursor, and would take the old requests again.
        self.purge(
            Stream::Requests,
            &crate::requests::filter(&environment.name),
            environment.cursor,
        )
        .await?;
        self.purge(Stream::Records, &subject, revision).await
    }
}
