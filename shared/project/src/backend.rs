//! Stacks that keep their state in a backend of their own.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use protocol::{Digest, EnvironmentName, StackName};
use terraform::Backend;

/// The settings that say where a backend's state is. The others, such as credentials and locking,
/// can differ between two stacks that would overwrite each other.
fn address_keys(kind: &str) -> Option<&'static [&'static str]> {
    Some(match kind {
        "s3" => &["bucket", "key"],
        "gcs" => &["bucket", "prefix"],
        "azurerm" => &["storage_account_name", "container_name", "key"],
        "oss" | "cos" => &["bucket", "prefix", "key"],
        "oci" => &["namespace", "bucket", "key"],
        "http" => &["address"],
        "consul" => &["address", "path"],
        "pg" => &["conn_str", "schema_name", "table_name"],
        "kubernetes" => &["host", "namespace", "secret_suffix"],
        "remote" | "cloud" => &["hostname", "organization", "workspaces.name", "workspaces.prefix"],
        _ => return None,
    })
}

pub fn fill_in(value: &str, environment: &EnvironmentName, stack: &StackName) -> String {
    value.replace("${environment}", environment.as_str()).replace("${stack}", stack.as_str())
}

/// The first placeholder that [`fill_in`] would leave.
pub fn unknown_placeholder(value: &str) -> Option<&str> {
    let names = value.split("${").skip(1).map(|rest| rest.split('}').next().unwrap_or(rest));
    names.into_iter().find(|name| !matches!(*name, "environment" | "stack"))
}

pub fn address(
    backend: &Backend,
    config: &BTreeMap<String, String>,
    workspace: Option<&String>,
) -> Result<Digest> {
    let mut settings: BTreeMap<_, _> = backend.settings.iter().chain(config).collect();
    if let Some(keys) = address_keys(&backend.kind) {
        settings.retain(|key, _| keys.contains(&key.as_str()));
        if let Some((key, _)) = settings.iter().find(|(_, value)| value.contains("${")) {
            bail!(
                "its backend's `{key}` is computed, so ebb cannot tell whose state it is\n  hint: set it in `backend_config`"
            );
        }
    }
    let settings: Vec<_> =
        settings.into_iter().map(|(key, value)| (key, value.trim_matches('/'))).collect();
    let address = (&backend.kind, settings, workspace.map_or("default", String::as_str));
    Ok(Digest::of(serde_json::to_vec(&address)?))
}
