//! The forms in which requests give their inputs, and how those become calls.

use schemars::JsonSchema;
use serde::Deserialize;
use warpline::embed::{Input, Keep};

use crate::serve::job::Job;

/// One input, or a batch.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text, a list of token ids, or a list of those")]
pub enum Inputs {
    // This variant is first, so that `[]` is an empty batch.
    Batch(Vec<Sequence>),
    One(Sequence),
}

/// A text, or the model's own token ids with its special tokens.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Sequence {
    Text(String),
    Ids(Vec<u32>),
}

/// The end at which a long input is cut.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[schemars(extend("enum" = ["left", "right", "Left", "Right"]))]
pub enum Direction {
    #[serde(alias = "left")]
    Left,
    #[default]
    #[serde(alias = "right")]
    Right,
}

/// A request's `truncate` and `truncation_direction`.
#[derive(Clone, Copy, Default)]
pub struct Truncation {
    pub is_allowed: Option<bool>,
    pub direction: Option<Direction>,
}

impl Truncation {
    pub fn apply(self, job: &Job, input: Input) -> Input {
        let keep = match self.direction.unwrap_or_default() {
            Direction::Left => Keep::End,
            Direction::Right => Keep::Start,
        };
        input.truncate(self.is_allowed.unwrap_or(job.app.limits.auto_truncate)).keep(keep)
    }
}

impl Inputs {
    pub fn into_list(self) -> Vec<Sequence> {
        match self {
            Self::Batch(sequences) => sequences,
            Self::One(sequence) => vec![sequence],
        }
    }
}

impl Sequence {
    pub fn characters(&self) -> usize {
        match self {
            Self::Text(text) => text.chars().count(),
            Self::Ids(ids) => ids.len(),
        }
    }
}

pub fn characters<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| text.chars().count()).sum()
}

pub enum Either<A, B> {
    Left(A),
    Right(B),
}

/// A call takes one form of input, so a list that mixes two forms gives a call for each run of the same form.
pub fn runs<A, B>(
    items: impl IntoIterator<Item = Either<A, B>>,
    of_left: impl Fn(Vec<A>) -> Input,
    of_right: impl Fn(Vec<B>) -> Input,
) -> Vec<Input> {
    use Either::{Left, Right};
    let mut runs = Vec::<Either<Vec<A>, Vec<B>>>::new();
    for item in items {
        match (runs.last_mut(), item) {
            (Some(Left(run)), Left(item)) => run.push(item),
            (Some(Right(run)), Right(item)) => run.push(item),
            (_, Left(item)) => runs.push(Left(vec![item])),
            (_, Right(item)) => runs.push(Right(vec![item])),
        }
    }
    let input = |run| match run {
        Left(items) => of_left(items),
        Right(items) => of_right(items),
    };
    runs.into_iter().map(input).collect()
}
