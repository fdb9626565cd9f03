//! The fixed routes.

use utoipa::openapi::path::{HttpMethod, Operation, Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::{Content, Paths, Ref, RefOr, Required, ResponseBuilder, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};
use weir_core::planner::QueryReport;
use weir_formats::Format;

use super::schemas::*;
use crate::request::QueryRequest;
use crate::rest::queries::Queries;
use crate::rest::scripts::{Materializations, PipelineRequest};
use crate::rest::tables::{Attach, Compact, Register};
use crate::rest::{catalog, jobs, models, query, reply, upload};

const JSON: &str = "application/json";

pub(super) struct Route {
    method: HttpMethod,
    path: String,
    operation: Operation,
}

fn content<T: ToSchema>() -> Content {
    Content::new(Some(Ref::from_schema_name(T::name())))
}

fn unspecified() -> Content {
    Content::new(None::<RefOr<Schema>>)
}

impl Route {
    pub(super) fn new(method: HttpMethod, path: &str, summary: &str) -> Self {
        let mut operation = Operation::new();
        operation.summary = Some(summary.into());
        operation.tags = Some(path.split('/').nth(2).into_iter().map(String::from).collect());
        let in_path =
            path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')).map(|name| {
                ParameterBuilder::new()
                    .name(name)
                    .parameter_in(ParameterIn::Path)
                    .required(Required::True)
                    .schema(Some(String::schema()))
                    .build()
            });
        let problem = |description| {
            ResponseBuilder::new()
                .description(description)
                .content("application/problem+json", content::<Problem>())
        };
        let route = Self { method, path: path.into(), operation }.with(in_path);
        route
            .responds("4XX", problem("The caller's mistake, or too many requests"))
            .responds("5XX", problem("A source's failure, or overload"))
    }

    pub(super) fn described(mut self, text: &str) -> Self {
        self.operation.description = Some(text.into());
        self
    }

    pub(super) fn with(mut self, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        self.operation.parameters.get_or_insert_default().extend(parameters.into_iter().map(Into::into));
        self
    }

    fn options<T: IntoParams>(self) -> Self {
        self.with(T::into_params(|| Some(ParameterIn::Query)))
    }

    fn takes_any(mut self, contents: impl IntoIterator<Item = (&'static str, Content)>) -> Self {
        let body = contents
            .into_iter()
            .fold(RequestBodyBuilder::new(), |body, (kind, content)| body.content(kind, content));
        self.operation.request_body = Some(body.required(Some(Required::True)).build().into());
        self
    }

    fn takes<T: ToSchema>(self) -> Self {
        self.takes_any([(JSON, content::<T>())])
    }

    fn takes_query(self) -> Self {
        self.takes_any([
            (JSON, content::<QueryRequest>()),
            ("application/sql", Content::new(Some(String::schema()))),
        ])
    }

    fn responds(mut self, status: &str, response: ResponseBuilder) -> Self {
        self.operation.responses.responses.insert(status.into(), response.build().into());
        self
    }

    fn answers(self, status: &str, kind: &str, content: Content) -> Self {
        self.responds(status, ResponseBuilder::new().description("Success").content(kind, content))
    }

    fn gives<T: ToSchema>(self) -> Self {
        self.answers("200", JSON, content::<T>())
    }

    pub(super) fn rows(self) -> Self {
        let response = in_formats(&Format::WRITTEN, content::<Rows>())
            .fold(ResponseBuilder::new(), |response, (kind, content)| response.content(kind, content));
        let unchanged = ResponseBuilder::new().description("The answer still has the ETag of If-None-Match");
        self.options::<reply::Options>()
            .responds("200", response.description("The rows"))
            .responds("304", unchanged)
    }

    pub(super) fn add_to(self, paths: &mut Paths) {
        paths.add_path_operation(self.path, vec![self.method], self.operation);
    }
}

fn in_formats(formats: &'static [Format], json: Content) -> impl Iterator<Item = (&'static str, Content)> {
    formats.iter().copied().map(move |format| {
        (format.media_type(), if format == Format::Json { json.clone() } else { unspecified() })
    })
}

pub(super) fn all() -> Vec<Route> {
    let get = |path, summary| Route::new(HttpMethod::Get, path, summary);
    let post = |path, summary| Route::new(HttpMethod::Post, path, summary);
    let delete = |path, summary| Route::new(HttpMethod::Delete, path, summary);
    let probe = |path, summary| {
        let mut route = get(path, summary).answers("200", "text/plain", unspecified());
        route.operation.security = Some(Vec::new());
        route
    };
    vec![
        post("/v1/query", "Run a query").takes_query().rows(),
        post("/v1/explain", "Show a query's plan")
            .options::<query::Explain>()
            .takes_query()
            .gives::<Explanation>(),
        get("/v1/catalog", "List the connections and their tables")
            .options::<catalog::Options>()
            .gives::<Catalog>(),
        get("/v1/endpoints", "List the saved queries").gives::<Endpoints>(),
        post("/v1/jobs", "Start a job").takes_query().answers("202", JSON, content::<Job>()),
        get("/v1/jobs/{id}", "Watch a job").gives::<Job>(),
        delete("/v1/jobs/{id}", "Stop a job, or remove one that has ended").gives::<Job>(),
        get("/v1/jobs/{id}/results", "Read a job's rows").options::<jobs::Page>().rows(),
        get("/v1/queries", "List the running and recent queries").gives::<Queries>(),
        delete("/v1/queries/{id}", "Cancel a running query").gives::<QueryReport>(),
        get("/v1/tables", "List the stored tables").gives::<Tables>(),
        get("/v1/registrable", "List the folders that could be registered").gives::<Document>(),
        get("/v1/tables/{name}", "Describe a stored table").gives::<Table>(),
        delete("/v1/tables/{name}", "Drop a stored table").gives::<Document>(),
        get("/v1/tables/{name}/columns", "List a stored table's columns").gives::<Columns>(),
        post("/v1/tables/{name}/rows", "Append or upsert rows")
            .options::<upload::Options>()
            .options::<weir_formats::read::Options>()
            .takes_any(in_formats(&Format::READ, content::<Records>()))
            .gives::<Written>(),
        post("/v1/tables/{name}/select", "Select from a table").takes::<Select>().rows(),
        post("/v1/tables/{name}/pivot", "Pivot a table").takes::<Pivot>().rows(),
        post("/v1/tables/{name}/compact", "Merge a table's small files")
            .takes::<Compact>()
            .gives::<Document>(),
        post("/v1/tables/{name}/refresh", "List a registered table's files again").gives::<Table>(),
        post("/v1/tables/{name}/export", "Write a table's current files for other tools").gives::<Table>(),
        post("/v1/tables/{name}/register", "Make a table of a Parquet folder")
            .takes::<Register>()
            .gives::<Table>(),
        post("/v1/tables/{name}/attach", "Make a temporary table or view")
            .takes::<Attach>()
            .gives::<Document>(),
        post("/v1/load", "Join fields of several tables").takes::<Select>().rows(),
        get("/v1/models", "List the models").gives::<Models>(),
        get("/v1/models/{name}", "Describe a model").gives::<Model>(),
        Route::new(HttpMethod::Put, "/v1/models/{name}", "Import an ONNX, XGBoost or LightGBM file")
            .options::<models::Import>()
            .takes_any([("application/octet-stream", unspecified())])
            .gives::<Model>(),
        post("/v1/models/{name}/predict", "Predict for some rows").takes::<Predict>().rows(),
        get("/v1/materializations", "List the scripts that have an output, with their ages")
            .gives::<Materializations>(),
        post("/v1/refresh", "Rebuild a script's output").takes::<Refresh>().rows(),
        post("/v1/pipelines", "Run a template for each row").takes::<PipelineRequest>().gives::<Runs>(),
        get("/openapi.json", "Describe this API").gives::<Document>(),
        get("/metrics", "Give the metrics, for Prometheus").answers(
            "200",
            "application/openmetrics-text",
            unspecified(),
        ),
        probe("/healthz", "Whether the process is alive"),
        probe("/readyz", "Whether the process takes requests"),
    ]
}
