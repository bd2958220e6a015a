//! The parts of the OpenAPI document that are the same for every route.

use menshen_access::Role;
use menshen_text::dates::DateOrder;
use serde_json::json;
use utoipa::openapi::extensions::Extensions;
use utoipa::openapi::path::{ParameterBuilder, ParameterIn, Paths};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, Required, ResponseBuilder};
use utoipa::{PartialSchema, ToSchema};

use crate::auth::RoutePolicy;
use crate::files::Format;

const TOKEN: &str = "token";

/// An error (RFC 9457).
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what `Problem` writes")]
struct Problem {
    status: u16,
    title: String,
    /// A stable, machine-readable error code.
    code: String,
    /// A human-readable message.
    detail: String,
    /// The field of the request that is wrong, where one is known.
    field: Option<String>,
}

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "Menshen", description = "The admin API, and the gate API's decision."),
    servers((url = "http://127.0.0.1:9901")),
    components(schemas(Problem, DateOrder, Format)),
)]
struct BaseDocument;

pub fn document(admin: OpenApi) -> OpenApi {
    let base = <BaseDocument as utoipa::OpenApi>::openapi();
    let mut all = base
        .merge_from(admin)
        .merge_from(menshen_gate_server::openapi_document());
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    (all.components.get_or_insert_default()).add_security_scheme(TOKEN, bearer);
    all.security = Some(vec![SecurityRequirement::new(TOKEN, [""; 0])]);
    all
}

/// Adds the operation id, `{id}` parameter, roles and error response to each operation.
pub fn complete_operations(paths: &mut Paths, allowed: RoutePolicy) {
    for (path, item) in &mut paths.paths {
        let words: Vec<_> = path.split('/').skip(2).collect();
        for (method, operation) in [
            ("get", &mut item.get),
            ("put", &mut item.put),
            ("post", &mut item.post),
            ("patch", &mut item.patch),
            ("delete", &mut item.delete),
        ] {
            let Some(operation) = operation else { continue };
            let name = words.join("_").replace("{id}", "by_id");
            operation.operation_id = Some(format!("{method}_{name}"));
            operation.tags = Some(words.iter().take(1).map(ToString::to_string).collect());
            if words.contains(&"{id}") {
                let id = ParameterBuilder::new()
                    .name("id")
                    .parameter_in(ParameterIn::Path);
                let id = id.required(Required::True).schema(Some(String::schema()));
                (operation.parameters.get_or_insert_default()).push(id.build().into());
            }
            let roles = [&[Role::Owner], allowed.roles].concat();
            operation.extensions = Some(Extensions::from_iter([
                ("x-roles", json!(roles)),
                ("x-node-wide", json!(allowed.is_node_wide)),
            ]));
            for (status, response) in &mut operation.responses.responses {
                if let utoipa::openapi::RefOr::T(response) = response
                    && response.description.is_empty()
                {
                    let status = status.parse::<http::StatusCode>().ok();
                    response.description = status
                        .and_then(|it| it.canonical_reason())
                        .unwrap_or_default()
                        .to_owned();
                }
            }
            let problem = Content::new(Some(Ref::from_schema_name("Problem")));
            let refusal = ResponseBuilder::new().description("A refusal");
            let refusal = refusal.content("application/problem+json", problem);
            (operation.responses.responses).insert("default".to_owned(), refusal.into());
        }
    }
}
