//! `/rerank` and `/predict`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use warpline::embed::Input;

use super::ENTRY_BYTES;
use super::inputs::{self, Direction, Either, Truncation};
use crate::serve::failure::Failure;
use crate::serve::job::{Answer, Job};
use crate::serve::model::{Kind, Model};

#[derive(Deserialize, JsonSchema)]
pub struct RerankRequest {
    model: Option<String>,
    query: String,
    texts: Vec<String>,
    truncate: Option<bool>,
    truncation_direction: Option<Direction>,
    /// Whether a score is a logit, in place of its sigmoid.
    raw_scores: Option<bool>,
    return_text: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct Rank {
    pub index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    pub score: f32,
}

#[derive(Deserialize, JsonSchema)]
pub struct PredictRequest {
    model: Option<String>,
    inputs: PredictInputs,
    truncate: Option<bool>,
    truncation_direction: Option<Direction>,
    /// Whether the scores are logits, in place of probabilities.
    raw_scores: Option<bool>,
}

/// A list of two texts is one pair. A batch is a list of lists.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text, a pair of texts, or a list of lists of one text or two")]
enum PredictInputs {
    Text(String),
    Batch(Vec<TextOrPair>),
    One(TextOrPair),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum TextOrPair {
    Text([String; 1]),
    Pair([String; 2]),
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum PredictResponse {
    One(Vec<Prediction>),
    Batch(Vec<Vec<Prediction>>),
}

#[derive(Serialize, JsonSchema)]
pub struct Prediction {
    score: f32,
    label: String,
}

pub fn choose_reranker(job: &Job, name: Option<&str>) -> Result<Arc<Model>, Failure> {
    Ok(job.choose(name, "rerank", |kind| kind.can_rerank().then_some(()))?.0)
}

/// Each text with its logit, the best first.
pub async fn ranks(
    job: &mut Job,
    model: &Arc<Model>,
    (query, texts): (&String, Vec<String>),
    truncation: Truncation,
) -> Result<Vec<Rank>, Failure> {
    job.begin(model, "texts", texts.len(), inputs::characters(&texts) + texts.len() * inputs::characters([query]))?;
    let logits = match &model.kind {
        Kind::Reranker(reranker) => {
            // Qwen3-Reranker takes the prompt as its instruction.
            let input = truncation.apply(job, Input::texts(&texts).prompt(&model.prompt));
            job.call(vec![input], |input| reranker.score(query, input)).await?.remove(0).values
        }
        Kind::Classifier(classifier) => {
            let _copies = job.app.answer_memory.reserve(query.len() * texts.len())?;
            let input = truncation.apply(job, Input::pairs(texts.iter().map(|text| (query, text))).prompt(""));
            job.call(vec![input], |input| classifier.predict(input)).await?.remove(0).logits
        }
        Kind::Dense(_) | Kind::Sparse(_) => unreachable!("an embedder is not chosen to rerank"),
    };
    let rank = |(index, (text, score))| Rank { index, text: Some(text), score };
    let mut ranks = Vec::from_iter(texts.into_iter().zip(logits).enumerate().map(rank));
    // Logits keep their order where their sigmoids would round to one.
    ranks.sort_by(|a, b| b.score.total_cmp(&a.score));
    Ok(ranks)
}

pub fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// The memory of an answer that holds these.
pub fn bytes_of(ranks: &[Rank]) -> usize {
    ranks.iter().map(|rank| ENTRY_BYTES + 2 * rank.text.as_ref().map_or(0, String::len)).sum()
}

pub async fn rerank(mut job: Job, request: RerankRequest) -> Result<Answer<Vec<Rank>>, Failure> {
    let model = choose_reranker(&job, request.model.as_deref())?;
    let truncation = Truncation { is_allowed: request.truncate, direction: request.truncation_direction };
    let mut ranks = ranks(&mut job, &model, (&request.query, request.texts), truncation).await?;
    for rank in &mut ranks {
        rank.text.take_if(|_| request.return_text != Some(true));
        if request.raw_scores != Some(true) {
            rank.score = sigmoid(rank.score);
        }
    }
    job.answer(bytes_of(&ranks), || Ok(ranks)).await
}

pub async fn predict(mut job: Job, request: PredictRequest) -> Result<Answer<PredictResponse>, Failure> {
    let able = |kind: &Kind| if let Kind::Classifier(model) = kind { Some(model.clone()) } else { None };
    let (model, classifier) = job.choose(request.model.as_deref(), "classify", able)?;
    let (is_batch, items) = match request.inputs {
        PredictInputs::Text(text) => (false, vec![TextOrPair::Text([text])]),
        PredictInputs::One(item) => (false, vec![item]),
        PredictInputs::Batch(items) => (true, items),
    };
    let texts = items.iter().flat_map(|item| match item {
        TextOrPair::Text(text) => &text[..],
        TextOrPair::Pair(pair) => pair,
    });
    job.begin(&model, "inputs", items.len(), inputs::characters(texts))?;
    let forms = items.into_iter().map(|item| match item {
        TextOrPair::Text([text]) => Either::Left(text),
        TextOrPair::Pair([first, second]) => Either::Right((first, second)),
    });
    let truncation = Truncation { is_allowed: request.truncate, direction: request.truncation_direction };
    let runs = inputs::runs(forms, Input::texts, Input::pairs).into_iter();
    let parts = runs.map(|input| truncation.apply(&job, input.prompt(""))).collect();
    let results = job.call(parts, |input| classifier.predict(input)).await?;

    let is_raw = request.raw_scores == Some(true);
    let scores =
        Vec::from_iter(results.into_iter().flat_map(|each| if is_raw { each.logits } else { each.probabilities }));
    job.answer(scores.len() * 2 * ENTRY_BYTES, move || {
        let labels = classifier.labels();
        let mut rows = Vec::from_iter(scores.chunks(labels.len()).map(|scores| {
            let prediction = |(&score, label): (&f32, &String)| Prediction { score, label: label.clone() };
            let mut row = Vec::from_iter(scores.iter().zip(labels).map(prediction));
            row.sort_by(|a, b| b.score.total_cmp(&a.score));
            row
        }));
        Ok(if is_batch { PredictResponse::Batch(rows) } else { PredictResponse::One(rows.remove(0)) })
    })
    .await
}
