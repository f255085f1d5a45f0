//! `/info`, `/v1/models`, `/health` and `/metrics`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use axum::Json;
use axum::extract::{Request, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use warpline::DType;
use warpline::nn::Pooling;

use crate::serve::app::App;
use crate::serve::failure::Cause;
use crate::serve::metrics::METRICS;
use crate::serve::model::Kind;
use crate::serve::routes::PathModel;

#[derive(Serialize, JsonSchema)]
pub struct Info<'a> {
    model_id: &'a str,
    model_sha: Option<&'a str>,
    served_model_name: &'a str,
    model_dtype: &'a str,
    model_type: ModelType<'a>,
    max_concurrent_requests: usize,
    max_input_length: usize,
    max_batch_tokens: usize,
    max_batch_requests: Option<usize>,
    max_client_batch_size: usize,
    auto_truncate: bool,
    tokenization_workers: usize,
    version: &'a str,
    sha: Option<&'a str>,
    docker_label: Option<&'a str>,
    devices: Vec<&'a str>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ModelType<'a> {
    Embedding { pooling: String },
    Classifier(Labels<'a>),
    Reranker(Labels<'a>),
}

#[derive(Serialize, JsonSchema)]
struct Labels<'a> {
    id2label: BTreeMap<String, &'a str>,
    label2id: BTreeMap<&'a str, usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct ModelList<'a> {
    object: &'a str,
    data: Vec<ListedModel<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct ListedModel<'a> {
    id: &'a str,
    object: &'a str,
    /// Always zero: a folder does not say.
    created: u64,
    owned_by: &'a str,
}

impl<'a> Labels<'a> {
    fn of(names: impl Iterator<Item = &'a str> + Clone) -> Self {
        Self {
            id2label: (0..).map(|id: usize| id.to_string()).zip(names.clone()).collect(),
            label2id: names.zip(0..).collect(),
        }
    }
}

impl<'a> ModelType<'a> {
    fn of(kind: &'a Kind) -> Self {
        let name = |pooling: &Pooling| match pooling {
            Pooling::First => "cls",
            Pooling::Mean => "mean",
            Pooling::Last => "last_token",
            Pooling::Max => "max",
            Pooling::MeanSqrtLen => "mean_sqrt_len_tokens",
            Pooling::WeightedMean => "weightedmean",
            _ => "other",
        };
        match kind {
            Kind::Dense(model) => {
                Self::Embedding { pooling: Vec::from_iter(model.poolings().iter().map(name)).join("+") }
            }
            Kind::Sparse(_) => Self::Embedding { pooling: "splade".into() },
            Kind::Classifier(model) => {
                let variant = if kind.can_rerank() { Self::Reranker } else { Self::Classifier };
                variant(Labels::of(model.labels().iter().map(String::as_str)))
            }
            Kind::Reranker(_) => Self::Reranker(Labels::of(["yes"].into_iter())),
        }
    }
}

pub async fn info(State(app): State<Arc<App>>, request: Request) -> Response {
    if let Err(failure) = app.authorize(request.headers()) {
        return failure.respond(request.uri().path());
    }
    let model = request.extensions().get::<PathModel>().map_or(&app.models[0], |path_model| &path_model.0);
    let info = Info {
        model_id: &model.id,
        model_sha: model.commit.as_deref(),
        served_model_name: &model.name,
        model_dtype: match model.kind.dtype() {
            DType::F16 => "float16",
            DType::BF16 => "bfloat16",
            _ => "float32",
        },
        model_type: ModelType::of(&model.kind),
        max_concurrent_requests: app.limits.max_concurrent_requests.get(),
        max_input_length: model.kind.tokenizer().max_tokens(),
        max_batch_tokens: model.kind.batch_tokens(),
        max_batch_requests: None,
        max_client_batch_size: app.limits.max_client_batch_size.get(),
        auto_truncate: app.limits.auto_truncate,
        tokenization_workers: app.cores,
        version: env!("CARGO_PKG_VERSION"),
        sha: None,
        docker_label: None,
        devices: app.engines.iter().map(|engine| engine.info().device.as_str()).collect(),
    };
    Json(info).into_response()
}

pub async fn models(State(app): State<Arc<App>>, request: Request) -> Response {
    if let Err(failure) = app.authorize(request.headers()) {
        return failure.respond(request.uri().path());
    }
    let data = app.models.iter().map(|model| ListedModel {
        id: &model.name,
        object: "model",
        created: 0,
        owned_by: "warpline",
    });
    Json(ModelList { object: "list", data: data.collect() }).into_response()
}

/// One lost GPU is enough to fail, since only a new process gets it back.
pub async fn health(State(app): State<Arc<App>>) -> Response {
    match app.is_stopping() || app.engines.iter().any(|engine| engine.health().is_err()) {
        true => Cause::Unhealthy.because("unhealthy").respond("/health"),
        false => ().into_response(),
    }
}

pub async fn metrics() -> Response {
    LazyLock::force(&METRICS);
    match prometheus::TextEncoder::new().encode_to_string(&prometheus::gather()) {
        Ok(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => Cause::Inference.because(error.to_string()).respond("/metrics"),
    }
}
