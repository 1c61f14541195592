//! GitHub's webhooks.

use axum::http::HeaderMap;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value as Json;
use sha2::Sha256;

use super::Change;

pub fn repository(payload: &Json) -> Option<&str> {
    payload["repository"]["full_name"].as_str()
}

pub fn is_signed(headers: &HeaderMap, body: &[u8], secret: &str) -> Option<()> {
    let signature =
        hex::decode(headers.get("x-hub-signature-256")?.as_bytes().strip_prefix(b"sha256=")?)
            .ok()?;
    Hmac::<Sha256>::new_from_slice(secret.as_bytes())
        .ok()?
        .chain_update(body)
        .verify_slice(&signature)
        .ok()
}

/// None for any event that is no open, push or close.
pub fn change(headers: &HeaderMap, payload: &Json) -> Option<Change> {
    headers.get("x-github-event").filter(|event| *event == "pull_request")?;
    let request = &payload["pull_request"];
    let commit = match payload["action"].as_str()? {
        "opened" | "reopened" | "synchronize" => Some(request["head"]["sha"].as_str()?.to_owned()),
        "closed" => None,
        _ => return None,
    };
    let time: jiff::Timestamp = request["updated_at"].as_str()?.parse().ok()?;
    // A fork that has been deleted has no `repo`.
    let origin = request["head"]["repo"]["id"].as_u64();
    Some(Change {
        number: request["number"].as_u64()?,
        commit,
        order: time.as_second().try_into().ok()?,
        is_from_fork: origin.is_none() || origin != request["base"]["repo"]["id"].as_u64(),
        by: format!("github:{}", payload["sender"]["login"].as_str().unwrap_or_default()),
    })
}
