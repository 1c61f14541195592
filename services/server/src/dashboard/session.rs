//! Signing in. The cookie is a signed note of a token's name, so a server keeps no session, and
//! revoking the token signs its holder out everywhere. The API does not accept it.

use api::{Call, Caller, Problem};
use axum::{
    Form,
    extract::{FromRequestParts, Query, Request, State},
    http::{HeaderMap, Method, StatusCode, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite, time::Duration};
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use protocol::{Digest, EnvironmentName, Timestamp, token::Role};
use serde::Deserialize;
use store::Store;

use super::{
    Site,
    layout::{Failure, Page},
};

const LENGTH: Duration = Duration::hours(12);

impl Site {
    /// With the prefix, a browser lets no other host of the same site set the cookie.
    fn cookie_name(&self) -> &'static str {
        if self.is_https { "__Host-ebb" } else { "ebb" }
    }
}

pub struct Session {
    pub store: Store,
    pub caller: Caller,
    /// Every form carries it. Another site cannot read the cookie that it is made from.
    form_key: String,
}

impl FromRequestParts<Site> for Session {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, site: &Site) -> Result<Self, Response> {
        let headers = parts
            .headers
            .get_all(header::COOKIE)
            .into_iter()
            .filter_map(|header| header.to_str().ok());
        let cookie = headers
            .flat_map(Cookie::split_parse)
            .flatten()
            .find(|cookie| cookie.name() == site.cookie_name());
        let note = cookie.as_ref().map_or("", Cookie::value);
        let refuse = |problem: Problem| Failure::from(problem).into_response();
        let Some(token) =
            site.store.token_of_session(note).await.map_err(|error| refuse(error.into()))?
        else {
            let next = utf8_percent_encode(&parts.uri.to_string(), NON_ALPHANUMERIC).to_string();
            return Err(Redirect::to(&format!("/sign-in?next={next}")).into_response());
        };
        let form_key = Digest::of(format!("form:{note}")).to_string();
        Ok(Self {
            store: site.store.clone(),
            caller: Caller::with_token(token).map_err(refuse)?,
            form_key,
        })
    }
}

impl Session {
    pub fn call(&self, name: EnvironmentName) -> api::Result<Call> {
        self.caller.check(Role::Read, Some(&name))?;
        Ok(Call { store: self.store.clone(), caller: self.caller.clone(), name })
    }

    pub fn key_field(&self) -> Markup {
        html! { input type="hidden" name="key" value=(self.form_key); }
    }

    pub fn check_key(&self, given: &str) -> api::Result<()> {
        match Digest::of(given) == Digest::of(&self.form_key) {
            true => Ok(()),
            false => Err(Problem::forbidden(
                "this form is not from your session; go back and load the page again",
            )),
        }
    }
}

/// Previews often run on the same site as the dashboard, so only the same origin will do.
fn is_from_own_page(headers: &HeaderMap) -> bool {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    match (header("sec-fetch-site"), header("origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) == header("host"),
        (None, None) => true,
    }
}

pub async fn refuse_other_sites(request: Request, next: Next) -> Result<Response, Failure> {
    if request.method() == Method::POST && !is_from_own_page(request.headers()) {
        return Err(Problem::forbidden("another site sent this form").into());
    }
    Ok(next.run(request).await)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    token: String,
    next: String,
    key: String,
}

fn form(next: &str, error: Option<&str>) -> Page {
    Page::new(
        "Sign in",
        html! {
            form.card.narrow method="post" action="/sign-in" {
                h1 { "Sign in" }
                @if let Some(error) = error { p.error role="alert" { (error) } }
                input type="hidden" name="next" value=(next);
                label for="token" { "Token" }
                input #token name="token" type="password" autocomplete="current-password" required autofocus;
                p.muted { "An administrator makes one with " code { "ebb token create" } "." }
                button.primary { "Sign in" }
            }
        },
    )
}

pub async fn sign_in_page(Query(fields): Query<Fields>) -> Page {
    form(&fields.next, None)
}

fn with_cookie(site: &Site, note: &str, age: Duration, next: &str) -> Response {
    let cookie = Cookie::build((site.cookie_name(), note))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(site.is_https)
        .max_age(age);
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(next)).into_response()
}

pub async fn sign_in(
    State(site): State<Site>,
    Form(Fields { token, next, .. }): Form<Fields>,
) -> Result<Response, Failure> {
    let Some(token) = site.store.token_of(token.trim()).await? else {
        return Ok((
            StatusCode::UNAUTHORIZED,
            form(&next, Some("The token is wrong, revoked or expired.")),
        )
            .into_response());
    };
    let note = site.store.session_of(&token, Timestamp::now() + LENGTH.unsigned_abs()).await?;
    let is_own_page =
        next.starts_with("/environments/") && next.bytes().all(|byte| byte.is_ascii_graphic());
    Ok(with_cookie(&site, &note, LENGTH, if is_own_page { &next } else { "/" }))
}

pub async fn sign_out(
    State(site): State<Site>,
    session: Session,
    Form(fields): Form<Fields>,
) -> Result<Response, Failure> {
    session.check_key(&fields.key)?;
    Ok(with_cookie(&site, "", Duration::ZERO, "/sign-in"))
}
