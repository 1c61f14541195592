//! Terraform's HTTP backend.
//!
//! The engine reads 404, 204 and an empty 200 as "no state", so no error is ever answered that
//! way. There is no lock route: the right to write comes and goes with the step's attempt.

use axum::{
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::TryStreamExt;
use lifecycle::{Access, Attempt, Environment, Input, Writer};
use protocol::{EnvironmentName, StackName, limits};
use store::Store;
use tempfile::NamedTempFile;
use tokio::{fs::File, io::AsyncReadExt};
use tokio_util::io::{ReaderStream, StreamReader};

type Address = Path<(EnvironmentName, StackName)>;

pub struct Problem(StatusCode, String);

impl<E: Into<anyhow::Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("{:#}", error.into()))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        tracing::warn!(status = self.0.as_u16(), reason = self.1, "refused a state request");
        (self.0, self.1).into_response()
    }
}

fn denied() -> Problem {
    Problem(StatusCode::FORBIDDEN, "this token has no such right to this state".into())
}

fn credentials(headers: &HeaderMap) -> Option<(Attempt, String)> {
    let encoded = headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Basic ")?;
    let decoded = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
    let (attempt, token) = decoded.split_once(':')?;
    Some((Attempt::parse(attempt)?, token.to_owned()))
}

async fn authenticate(
    store: &Store,
    name: &EnvironmentName,
    stack: &StackName,
    headers: &HeaderMap,
) -> Result<(Environment, Attempt), Problem> {
    let (attempt, token) = credentials(headers)
        .ok_or(Problem(StatusCode::UNAUTHORIZED, "a step's token is needed".into()))?;
    let environment = store.environment(name).await?.ok_or_else(denied)?;
    let own_stack = environment
        .held_step(attempt)
        .and_then(|step| step.stack.as_ref())
        .or(environment.lost_stack(attempt));
    if own_stack == Some(stack) && store.is_step_token(&environment, attempt, &token).await? {
        Ok((environment, attempt))
    } else {
        Err(denied())
    }
}

fn check_write(environment: &Environment, attempt: Attempt) -> Result<(), Problem> {
    match environment.access(attempt) {
        Access::Write(_) => Ok(()),
        Access::Later => Err(Problem(
            StatusCode::SERVICE_UNAVAILABLE,
            "a later step is writing this state".into(),
        )),
        Access::Read(_) | Access::Denied => Err(denied()),
    }
}

pub async fn read(
    State(store): State<Store>,
    Path((name, stack)): Address,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let (environment, attempt) = authenticate(&store, &name, &stack, &headers).await?;
    let home = match environment.access(attempt) {
        Access::Read(home) | Access::Write(home) => home,
        Access::Later => stack,
        Access::Denied => return Err(denied()),
    };
    let Some(state) = environment.stacks.get(&home).and_then(|stack| stack.state.as_ref()) else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    // The hash is checked before the first byte goes out.
    let copy = NamedTempFile::new()?;
    store.get_file(&state.file, copy.path()).await?;
    let body =
        Body::from_stream(ReaderStream::with_capacity(File::from_std(copy.reopen()?), 256 * 1024));
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

pub async fn write(
    State(store): State<Store>,
    Path((name, stack)): Address,
    headers: HeaderMap,
    body: Body,
) -> Result<(), Problem> {
    let (environment, attempt) = authenticate(&store, &name, &stack, &headers).await?;
    check_write(&environment, attempt)?;

    let copy = NamedTempFile::new()?;
    let mut body = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other))
        .take(limits::STATE + 1);
    if tokio::io::copy(&mut body, &mut File::from_std(copy.reopen()?)).await? > limits::STATE {
        return Err(Problem(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the state is over the limit of 256 MiB".into(),
        ));
    }
    let file = worker::state::read(copy.path())
        .await
        .map_err(|error| Problem(StatusCode::BAD_REQUEST, format!("{error:#}")))?;
    let state = worker::state::put(&store, copy.path(), &file).await?;

    let save = Input::SaveState { stack, writer: Writer::Step(attempt), state, ids: file.ids() };
    check_write(&store.decide(&name, save).await?, attempt)
}
