//! Noticing that no worker is there to do what a run waits for.

use std::time::{Duration, Instant};

use anyhow::Result;
use lifecycle::Role;
use store::Store;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Long enough for a worker to be restarted.
const GRACE: Duration = Duration::from_secs(15);

pub struct Liveness {
    grace: Duration,
    next_look: Instant,
    missing_since: Option<Instant>,
}

impl Liveness {
    pub fn new(is_hasty: bool) -> Self {
        let (grace, delay) =
            if is_hasty { (Duration::ZERO, Duration::ZERO) } else { (GRACE, LOOK_EVERY) };
        Self { grace, next_look: Instant::now() + delay, missing_since: None }
    }

    /// A needed role that has had no live worker for the whole grace. A step that is `in_flight`
    /// can be adopted by a worker of any role.
    pub async fn missing(
        &mut self,
        store: &Store,
        needed: impl IntoIterator<Item = Role>,
        in_flight: Option<Role>,
    ) -> Result<Option<Role>> {
        if Instant::now() < self.next_look {
            return Ok(None);
        }
        self.next_look = Instant::now() + LOOK_EVERY;
        let workers = store.live_workers().await?;
        let missing =
            needed.into_iter().find(|role| workers.iter().all(|worker| worker.role != Some(*role)));
        let missing = missing.or(in_flight.filter(|_| workers.is_empty()));
        self.missing_since = missing.map(|_| self.missing_since.unwrap_or_else(Instant::now));
        Ok(missing
            .filter(|_| self.missing_since.is_some_and(|since| since.elapsed() >= self.grace)))
    }
}
