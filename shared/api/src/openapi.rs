//! The OpenAPI description.

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use crate::{
    Frame, Problem,
    routes::{Operation, operations},
};

#[derive(Clone, Copy)]
pub(crate) enum Content {
    None,
    Json(fn(&mut SchemaGenerator) -> Schema),
    Bytes,
    /// Server-sent events.
    Events,
}

impl Content {
    pub fn json<T: JsonSchema>() -> Self {
        Self::Json(SchemaGenerator::subschema_for::<T>)
    }

    fn describe(self, schemas: &mut SchemaGenerator) -> Value {
        match self {
            Self::None => json!({}),
            Self::Json(schema) => json!({"application/json": {"schema": schema(schemas)}}),
            Self::Bytes => json!({"application/octet-stream": {}}),
            Self::Events => {
                json!({"text/event-stream": {"schema": schemas.subschema_for::<Frame>()}})
            }
        }
    }
}

fn describe(operation: &Operation, schemas: &mut SchemaGenerator) -> Value {
    let in_path =
        operation.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let in_path = in_path.map(
        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}),
    );
    let in_query = operation.query.iter().map(|(name, meaning)| json!({"name": name, "in": "query", "description": meaning, "schema": {"type": "string"}}));
    let mut described = json!({
        "summary": operation.summary,
        "security": [{"token": [operation.role]}],
        "parameters": in_path.chain(in_query).collect::<Vec<_>>(),
        "responses": {
            "2XX": {"description": "Done", "content": operation.gives.describe(schemas)},
            "default": {"description": "An error", "content": Content::json::<Problem>().describe(schemas)},
        },
    });
    if !matches!(operation.takes, Content::None) {
        described["requestBody"] = json!({"content": operation.takes.describe(schemas)});
    }
    described
}

pub fn description() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
    for operation in operations() {
        paths[&operation.path][operation.method.as_str().to_lowercase()] =
            describe(&operation, &mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "ebb", "version": "1"},
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}
