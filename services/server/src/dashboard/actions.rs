//! Cancel, extend, destroy and approve: a page that asks first, and the form's target.

use std::time::Duration;

use api::{Call, Problem, Receipt, environments::existing, requests::role_for};
use axum::{Form, extract::Path, response::Redirect};
use maud::html;
use protocol::{
    EnvironmentName,
    request::{self, Verb},
};
use serde::Deserialize;

use super::{
    layout::{Failure, Page},
    session::Session,
};

/// How long a form waits to be able to show a refusal. The request stands in any case.
const ANSWER_TIME: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    key: String,
    /// The environment's name, typed out.
    name: String,
    ttl: String,
    keep: bool,
    plan: String,
}

fn no_such_page() -> Failure {
    Problem::not_found("there is no such page").into()
}

pub async fn confirm(
    session: Session,
    Path((name, action)): Path<(EnvironmentName, String)>,
) -> Result<Page, Failure> {
    let verb = Verb::parse(&action).ok_or_else(no_such_page)?;
    session.caller.check(role_for(verb), Some(&name))?;
    let status = existing(&session.store, &name).await?.describe();
    let (title, fields, buttons) = match verb {
        Verb::Cancel => (
            format!("Cancel the run in {name}?"),
            html! { p { "A running apply is interrupted and saves its state. What exists is kept." } },
            html! { button.danger { "Cancel the run" } },
        ),
        Verb::Extend => (
            format!("Extend {name}?"),
            html! {
                p { "It expires " (render::expiry(&status)) "." }
                label for="ttl" { "Time from now, such as 8h or 3d" }
                input #ttl name="ttl" value="8h" autofocus;
            },
            html! { button.primary { "Extend" } button name="keep" value="true" { "Keep for good" } },
        ),
        Verb::Destroy => (
            format!("Destroy {name}?"),
            html! {
                p { "This stops whatever runs, and destroys " b { (render::count(status.resources(), "resource")) } ". It cannot be undone." }
                label for="name" { "Type " code { (name) } " to confirm" }
                input #name name="name" autocomplete="off" autocapitalize="none" required autofocus;
            },
            html! { button.danger { "Destroy" } },
        ),
        _ => return Err(no_such_page()),
    };
    let main = html! {
        form.card.narrow method="post" {
            h1 { (title) }
            (session.key_field())
            (fields)
            div.actions { (buttons) a.button.quiet href={"/environments/" (name)} { "Go back" } }
        }
    };
    Ok(Page::new(title, main).seen_by(&session, Some(&name)))
}

pub async fn carry_out(
    session: Session,
    Path((name, action)): Path<(EnvironmentName, String)>,
    Form(fields): Form<Fields>,
) -> Result<Redirect, Failure> {
    session.check_key(&fields.key)?;
    let call = session.call(name)?;
    let receipt = match Verb::parse(&action) {
        Some(verb @ Verb::Cancel) => call.submit(verb, &request::Cancel::default()).await?,
        Some(verb @ Verb::Apply) => {
            call.submit(verb, &request::Apply::new(fields.plan.parse().map_err(Problem::invalid)?))
                .await?
        }
        Some(verb @ Verb::Extend) => {
            let ttl = (!fields.keep)
                .then(|| fields.ttl.trim().parse())
                .transpose()
                .map_err(Problem::invalid)?;
            call.submit(verb, &request::Extend { id: None, ttl, keep: fields.keep }).await?
        }
        Some(verb @ Verb::Destroy) if fields.name.trim() == call.name.as_str() => {
            call.submit(verb, &request::Destroy::default()).await?
        }
        Some(Verb::Destroy) => {
            return Err(Problem::invalid(
                "that is not the environment's name; nothing was destroyed",
            )
            .into());
        }
        _ => return Err(no_such_page()),
    };
    tokio::time::timeout(ANSWER_TIME, acceptance(&call, &receipt)).await.unwrap_or(Ok(()))?;
    Ok(Redirect::to(&format!("/environments/{}", call.name)))
}

async fn acceptance(call: &Call, receipt: &Receipt) -> api::Result<()> {
    let mut events = call.store.events(&call.name).after(receipt.after);
    loop {
        match events.next().await? {
            Some(event) if event.data.request.as_ref() == Some(&receipt.request) => {
                return event.data.refusal.map_or(Ok(()), |_| {
                    Err(Problem::conflict(event.data.reason.unwrap_or_default()))
                });
            }
            Some(_) => {}
            None => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}
