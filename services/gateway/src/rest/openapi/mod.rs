//! `/openapi.json`: every route, and each endpoint that the caller may run.

mod routes;
mod schemas;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa::openapi::path::{HttpMethod, Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::schema::{ArrayBuilder, KnownFormat, ObjectBuilder, SchemaFormat, Type};
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Required, Schema};
use weir_core::planner;

use self::routes::Route;
use super::call::{self, Call};
use super::{Reply, endpoints};

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

pub(super) async fn document(call: Call) -> Reply {
    let mut api = schemas::Components::openapi();
    let saved = endpoints::granted(&call).await?.into_iter().filter(|endpoint| endpoint.error.is_none()).map(
        |endpoint| {
            let summary = endpoint.description.lines().next().unwrap_or(&endpoint.name);
            let path = format!("/v1/endpoints/{}", utf8_percent_encode(&endpoint.name, IN_PATH));
            let route = Route::new(HttpMethod::Get, &path, summary)
                .rows()
                .with(endpoint.parameters.iter().map(parameter));
            route.described(&endpoint.description)
        },
    );
    routes::all().into_iter().chain(saved).for_each(|route| route.add_to(&mut api.paths));
    if call.gateway.auth.is_some() {
        let bearer = HttpBuilder::new().scheme(HttpAuthScheme::Bearer).bearer_format("JWT").build();
        api.components.get_or_insert_default().add_security_scheme("token", SecurityScheme::Http(bearer));
        api.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    }
    call::json(api)
}

fn parameter(declared: &planner::Parameter) -> Parameter {
    let (kind, format) = match declared.item_type() {
        "bigint" => (Type::Integer, Some(KnownFormat::Int64)),
        "integer" | "smallint" => (Type::Integer, Some(KnownFormat::Int32)),
        "double" | "decimal" => (Type::Number, None),
        "boolean" => (Type::Boolean, None),
        "date" => (Type::String, Some(KnownFormat::Date)),
        "timestamp" | "timestamptz" => (Type::String, Some(KnownFormat::DateTime)),
        _ => (Type::String, None),
    };
    let value = |text: &String| {
        serde_json::from_str(&text.to_lowercase())
            .ok()
            .filter(|_| kind != Type::String)
            .unwrap_or(json!(text))
    };
    let default: Option<Value> = declared.default.as_ref().map(|texts| texts.iter().map(value).collect());
    let item = ObjectBuilder::new().schema_type(kind).format(format.map(SchemaFormat::KnownFormat));
    let schema = match declared.is_list() {
        true => Schema::Array(ArrayBuilder::new().items(item).default(default).build()),
        false => Schema::Object(item.default(default.map(|values| values[0].clone())).build()),
    };
    let required = if declared.required { Required::True } else { Required::False };
    let parameter =
        ParameterBuilder::new().name(&declared.name).parameter_in(ParameterIn::Query).required(required);
    parameter.description(Some(&declared.r#type)).schema(Some(schema)).build()
}
