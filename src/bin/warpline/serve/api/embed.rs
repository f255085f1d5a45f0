//! `/embed`, `/embed_all`, `/embed_sparse` and `/similarity`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use warpline::embed::{Embedder, Input};

use super::inputs::{self, Direction, Either, Inputs, Sequence, Truncation};
use super::{ENTRY_BYTES, FLOAT_BYTES};
use crate::serve::failure::{Cause, Failure};
use crate::serve::job::{Answer, Job};
use crate::serve::model::{Kind, Model};

#[derive(Deserialize, JsonSchema)]
pub struct EmbedRequest {
    /// Which of several models.
    model: Option<String>,
    inputs: Inputs,
    /// Whether a long input is cut or refused. The default is the server's `--auto-truncate`.
    truncate: Option<bool>,
    truncation_direction: Option<Direction>,
    /// One of the model's own prompts, to go before each text.
    prompt_name: Option<String>,
    /// Whether each vector is scaled to length one, which is the default.
    normalize: Option<bool>,
    /// How many of each vector's first values to keep.
    dimensions: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
pub struct InputsRequest {
    model: Option<String>,
    inputs: Inputs,
    truncate: Option<bool>,
    truncation_direction: Option<Direction>,
    prompt_name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct SimilarityRequest {
    model: Option<String>,
    inputs: Sentences,
    parameters: Option<SimilarityParameters>,
}

#[derive(Deserialize, JsonSchema)]
struct Sentences {
    source_sentence: String,
    sentences: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
struct SimilarityParameters {
    truncate: Option<bool>,
    truncation_direction: Option<Direction>,
    prompt_name: Option<String>,
}

/// The weight of one word of the vocabulary.
#[derive(Serialize, JsonSchema)]
pub struct SparseValue {
    index: u32,
    value: f32,
}

pub fn choose_embedder(job: &Job, name: Option<&str>) -> Result<(Arc<Model>, Embedder), Failure> {
    job.choose(
        name,
        "give dense vectors",
        |kind| if let Kind::Dense(model) = kind { Some(model.clone()) } else { None },
    )
}

/// Begins the job, and gives the input of each call.
pub fn parts(
    job: &mut Job,
    model: &Arc<Model>,
    sequences: Vec<Sequence>,
    truncation: Truncation,
    prompt_name: Option<&str>,
) -> Result<Vec<Input>, Failure> {
    job.begin(model, "inputs", sequences.len(), sequences.iter().map(Sequence::characters).sum())?;
    let prompt = model.prompt(prompt_name)?;
    if !prompt.is_empty() && sequences.iter().any(|sequence| matches!(sequence, Sequence::Ids(_))) {
        return Err(Cause::Input.because("a prompt cannot go before token ids; send text"));
    }
    let forms = sequences.into_iter().map(|sequence| match sequence {
        Sequence::Text(text) => Either::Left(text),
        Sequence::Ids(ids) => Either::Right(ids),
    });
    let runs = inputs::runs(forms, |texts| Input::texts(texts).prompt(prompt), Input::tokens);
    Ok(runs.into_iter().map(|input| truncation.apply(job, input)).collect())
}

pub async fn vectors(
    job: &mut Job,
    embedder: &Embedder,
    parts: Vec<Input>,
    dimensions: Option<usize>,
    is_normalized: bool,
) -> Result<Vec<Vec<f32>>, Failure> {
    let width = dimensions.unwrap_or(embedder.dimension());
    let results =
        job.call(parts, |input| embedder.embed(dimensions.into_iter().fold(input, Input::dimensions))).await?;
    let scaled = |row: &[f32]| {
        let length = || row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt().max(1e-12);
        let scale = if is_normalized { length().recip() } else { 1.0 };
        row.iter().map(|&value| (f64::from(value) * scale) as f32).collect()
    };
    Ok(results.iter().flat_map(|result| result.values.chunks(width)).map(scaled).collect())
}

pub async fn dense(mut job: Job, request: EmbedRequest) -> Result<Answer<Vec<Vec<f32>>>, Failure> {
    let (model, embedder) = choose_embedder(&job, request.model.as_deref())?;
    let truncation = Truncation { is_allowed: request.truncate, direction: request.truncation_direction };
    let parts = parts(&mut job, &model, request.inputs.into_list(), truncation, request.prompt_name.as_deref())?;
    let rows = vectors(&mut job, &embedder, parts, request.dimensions, request.normalize.unwrap_or(true)).await?;
    job.answer(rows.len() * rows[0].len() * FLOAT_BYTES, || Ok(rows)).await
}

impl InputsRequest {
    fn parts(self, job: &mut Job, model: &Arc<Model>) -> Result<Vec<Input>, Failure> {
        let truncation = Truncation { is_allowed: self.truncate, direction: self.truncation_direction };
        parts(job, model, self.inputs.into_list(), truncation, self.prompt_name.as_deref())
    }
}

pub async fn tokens(mut job: Job, request: InputsRequest) -> Result<Answer<Vec<Vec<Vec<f32>>>>, Failure> {
    let (model, embedder) = choose_embedder(&job, request.model.as_deref())?;
    let parts = request.parts(&mut job, &model)?;
    let results = job.call(parts, |input| embedder.embed_tokens(input)).await?;
    let (width, bytes) = (results[0].dimension, job.tokens() * results[0].dimension * FLOAT_BYTES);
    let rows = move |values: Vec<f32>| values.chunks(width).map(Vec::from).collect();
    job.answer(bytes, move || Ok(results.into_iter().flat_map(|result| result.values).map(rows).collect())).await
}

pub async fn sparse(mut job: Job, request: InputsRequest) -> Result<Answer<Vec<Vec<SparseValue>>>, Failure> {
    let able = |kind: &Kind| if let Kind::Sparse(model) = kind { Some(model.clone()) } else { None };
    let (model, splade) = job.choose(request.model.as_deref(), "give sparse vectors; see --pooling splade", able)?;
    let parts = request.parts(&mut job, &model)?;
    let results = job.call(parts, |input| splade.embed(input)).await?;
    let vectors = results.into_iter().flat_map(|result| result.values);
    let entry = |(index, value)| SparseValue { index, value };
    let rows = Vec::from_iter(vectors.map(|row| Vec::from_iter(row.indices.into_iter().zip(row.values).map(entry))));
    job.answer(rows.iter().map(Vec::len).sum::<usize>() * ENTRY_BYTES, || Ok(rows)).await
}

pub async fn similarity(mut job: Job, request: SimilarityRequest) -> Result<Answer<Vec<f32>>, Failure> {
    let (model, embedder) = choose_embedder(&job, request.model.as_deref())?;
    let (Sentences { source_sentence, sentences }, parameters) =
        (request.inputs, request.parameters.unwrap_or_default());
    job.begin(&model, "sentences", sentences.len(), inputs::characters(sentences.iter().chain([&source_sentence])))?;
    let input = Input::texts([source_sentence].into_iter().chain(sentences));
    let input = input.prompt(model.prompt(parameters.prompt_name.as_deref())?);
    let input =
        Truncation { is_allowed: parameters.truncate, direction: parameters.truncation_direction }.apply(&job, input);
    let rows = vectors(&mut job, &embedder, vec![input], None, true).await?;
    let cosines = Vec::from_iter(rows[1..].iter().map(|row| row.iter().zip(&rows[0]).map(|(a, b)| a * b).sum()));
    job.answer(cosines.len() * FLOAT_BYTES, || Ok(cosines)).await
}
