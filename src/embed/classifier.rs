//! Texts or pairs in, a score for each label out.

use std::sync::Arc;

use super::model::Task;
use super::service::{Answer, Service, Want};
use super::shared::shared_methods;
use super::{Input, Times, Usage};
use crate::runtime::Pending;

/// A sequence classifier with any number of labels, shared and batched as an [`Embedder`](super::Embedder) is.
///
/// ```no_run
/// # use warpline::embed::{Classifier, Input, Options};
/// # let engine = warpline::Engine::builder().build()?;
/// let classifier = Classifier::load(&engine, "distilbert-base-uncased-finetuned-sst-2-english", Options::new())?;
/// let predictions = classifier.predict(Input::texts(["What a fine day."])).wait()?;
/// for (label, probability) in classifier.labels().iter().zip(predictions.probabilities) {
///     println!("{label}: {probability}");
/// }
/// # Ok::<(), warpline::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "AutoModelForSequenceClassification")]
pub struct Classifier(Arc<Service>);

/// The answer of [`Classifier::predict`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Predictions {
    /// A row for each input, with a value for each label.
    pub logits: Vec<f32>,
    /// The softmax of each row. With one label, or `problem_type` `multi_label_classification`, each logit's sigmoid.
    pub probabilities: Vec<f32>,
    /// How much the model read of each input.
    pub inputs: Vec<Usage>,
    /// Where the call's time went.
    pub times: Times,
}

shared_methods! {
    Classifier, Task::Classify,
    /// Loads the folder of a sequence classifier. Blocks to read it and to compile its kernels.
}

impl Classifier {
    /// The labels' names, in the order of a row.
    #[doc(alias = "id2label")]
    pub fn labels(&self) -> &[String] {
        &self.0.head.labels
    }

    /// How well each label fits each text, or each of [`Input::pairs`].
    ///
    /// # Errors
    /// Those of [`Embedder::embed`](super::Embedder::embed).
    pub fn predict(&self, input: Input) -> Pending<Predictions> {
        let (labels, are_exclusive) = (self.0.width, self.0.head.are_labels_exclusive);
        self.0.call(None, input, Want::Row).map(move |Answer { values: logits, inputs, times, .. }| {
            let probabilities = match are_exclusive {
                true => logits.chunks(labels).flat_map(softmax).collect(),
                false => logits.iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).collect(),
            };
            Predictions { logits, probabilities, inputs, times }
        })
    }
}

fn softmax(logits: &[f32]) -> impl Iterator<Item = f32> {
    let highest = logits.iter().copied().fold(f32::MIN, f32::max);
    let powers = logits.iter().map(move |logit| (logit - highest).exp());
    let total: f32 = powers.clone().sum();
    powers.map(move |power| power / total)
}
