//! Error responses, with text-embeddings-inference's statuses, in its own JSON shape or in OpenAI's.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use warpline::Error;

/// A parser's message can quote a whole body. It names the place at its start, and the fault at its end.
const MESSAGE_END_CHARACTERS: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Syntax,
    Empty,
    Key,
    NotFound,
    SlowBody,
    BatchSize,
    Size,
    MediaType,
    Input,
    ModelType,
    Inference,
    Overloaded,
    Unhealthy,
    Deadline,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
pub enum ErrorType {
    Unhealthy,
    Backend,
    Overloaded,
    Validation,
    Empty,
}

pub struct Failure {
    pub cause: Cause,
    /// It may quote the request, so only the client sees it, unless the cause is the server's own.
    pub message: String,
}

#[derive(Serialize, JsonSchema)]
pub struct ErrorResponse {
    error: String,
    error_type: ErrorType,
}

/// text-embeddings-inference's clients read the outer fields, and OpenAI's read `error`.
#[derive(Serialize, JsonSchema)]
pub struct OpenAiErrorResponse {
    #[serde(flatten)]
    outer: OpenAiError,
    error: OpenAiError,
}

#[derive(Clone, Serialize, JsonSchema)]
struct OpenAiError {
    message: String,
    code: u16,
    r#type: ErrorType,
}

impl Cause {
    pub fn because(self, message: impl AsRef<str>) -> Failure {
        let (message, mut starts) = (message.as_ref(), message.as_ref().char_indices().map(|(start, _)| start));
        let message = match (starts.nth(MESSAGE_END_CHARACTERS), starts.nth_back(MESSAGE_END_CHARACTERS)) {
            (Some(head), Some(tail)) => format!("{}…{}", &message[..head], &message[tail..]),
            _ => message.into(),
        };
        Failure { cause: self, message }
    }

    /// Its status, its type, and its label in the metrics and the log.
    pub fn describe(self) -> (StatusCode, ErrorType, &'static str) {
        use ErrorType::{Backend, Validation};
        match self {
            Self::Syntax => (StatusCode::BAD_REQUEST, Validation, "validation"),
            Self::Empty => (StatusCode::BAD_REQUEST, ErrorType::Empty, "validation"),
            Self::Key => (StatusCode::UNAUTHORIZED, Validation, "unauthorized"),
            Self::NotFound => (StatusCode::NOT_FOUND, Validation, "not_found"),
            Self::SlowBody => (StatusCode::REQUEST_TIMEOUT, Validation, "timeout"),
            Self::BatchSize => (StatusCode::PAYLOAD_TOO_LARGE, Validation, "batch_size"),
            Self::Size => (StatusCode::PAYLOAD_TOO_LARGE, Validation, "payload"),
            Self::MediaType => (StatusCode::UNSUPPORTED_MEDIA_TYPE, Validation, "validation"),
            Self::Input => (StatusCode::UNPROCESSABLE_ENTITY, Validation, "validation"),
            Self::ModelType => (StatusCode::FAILED_DEPENDENCY, Backend, "model_type"),
            Self::Inference => (StatusCode::FAILED_DEPENDENCY, Backend, "inference"),
            Self::Overloaded => (StatusCode::TOO_MANY_REQUESTS, ErrorType::Overloaded, "overloaded"),
            Self::Unhealthy => (StatusCode::SERVICE_UNAVAILABLE, ErrorType::Unhealthy, "unhealthy"),
            Self::Deadline => (StatusCode::GATEWAY_TIMEOUT, Backend, "timeout"),
        }
    }
}

/// Whether a route's refusals take OpenAI's shape.
pub fn is_openai(path: &str) -> bool {
    path.starts_with("/v1/") || path.starts_with("/v2/") || path == "/embeddings"
}

impl Failure {
    pub fn respond(self, path: &str) -> Response {
        let (Self { cause, message }, (status, error_type, _)) = (&self, self.cause.describe());
        let advice = match cause {
            Cause::Overloaded => Some([(header::RETRY_AFTER, "1")]),
            Cause::Key => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        if is_openai(path) {
            let error = OpenAiError { message: message.clone(), code: status.as_u16(), r#type: error_type };
            (status, advice, Json(OpenAiErrorResponse { outer: error.clone(), error })).into_response()
        } else {
            (status, advice, Json(ErrorResponse { error: self.message, error_type })).into_response()
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let cause = match error {
            Error::InvalidInput(_) => Cause::Input,
            Error::Overloaded(_) => Cause::Overloaded,
            Error::DeviceLost(_) => Cause::Unhealthy,
            _ => Cause::Inference,
        };
        cause.because(error.to_string())
    }
}

impl From<JsonRejection> for Failure {
    fn from(rejection: JsonRejection) -> Self {
        let cause = match rejection {
            JsonRejection::JsonDataError(_) => Cause::Input,
            JsonRejection::MissingJsonContentType(_) => Cause::MediaType,
            _ => Cause::Syntax,
        };
        cause.because(rejection.body_text())
    }
}
