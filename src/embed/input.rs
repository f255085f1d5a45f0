//! What one call asks for.

/// Texts, pairs of texts or token ids, and how to treat them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Input {
    pub(super) items: Items,
    pub(super) prompt: Prompt,
    pub(super) truncate: bool,
    pub(super) keep: Option<Keep>,
    pub(super) dimensions: Option<usize>,
    pub(super) is_urgent: bool,
}

/// The part of a long input that the model reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "truncation_side", alias = "truncation_direction")]
pub enum Keep {
    /// Keeps the start: the input is truncated on the right.
    Start,
    /// Keeps the end: the input is truncated on the left, so any prompt is the first to go.
    End,
}

#[derive(Clone, Debug)]
pub(super) enum Items {
    Texts(Vec<String>),
    Pairs(Vec<[String; 2]>),
    Tokens(Vec<Vec<u32>>),
}

#[derive(Clone, Debug)]
pub(super) enum Prompt {
    Default,
    Named(String),
    Text(String),
}

impl Input {
    /// Texts, which the model's own tokenizer reads.
    pub fn texts(texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::of(Items::Texts(texts.into_iter().map(Into::into).collect()))
    }

    /// Pairs that the model reads together, such as a premise and a hypothesis. A prompt goes before the first of each.
    pub fn pairs(pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        Self::of(Items::Pairs(pairs.into_iter().map(|(first, second)| [first.into(), second.into()]).collect()))
    }

    /// Sequences of the model's token ids, with their special tokens. They take no prompt.
    pub fn tokens(sequences: impl IntoIterator<Item = impl Into<Vec<u32>>>) -> Self {
        Self::of(Items::Tokens(sequences.into_iter().map(Into::into).collect()))
    }

    fn of(items: Items) -> Self {
        Self { items, prompt: Prompt::Default, truncate: true, keep: None, dimensions: None, is_urgent: false }
    }

    /// Puts `text` before each text, in place of the model's default prompt.
    pub fn prompt(self, text: impl Into<String>) -> Self {
        Self { prompt: Prompt::Text(text.into()), ..self }
    }

    /// Puts one of the model's own prompts, such as `query`, before each text.
    pub fn prompt_name(self, name: impl Into<String>) -> Self {
        Self { prompt: Prompt::Named(name.into()), ..self }
    }

    /// Whether input past the model's length is cut, which is the default, or refused. Token ids keep
    /// the special token at the end that is cut, if the model has one there.
    pub fn truncate(self, truncate: bool) -> Self {
        Self { truncate, ..self }
    }

    /// Which part of a long input stays, in place of the model's own choice.
    pub fn keep(self, keep: Keep) -> Self {
        Self { keep: Some(keep), ..self }
    }

    /// Gives only the first `count` elements of each vector, as models that were trained by the Matryoshka method
    /// allow. If the model's vectors have length one, so do these.
    #[doc(alias = "truncate_dim")]
    pub fn dimensions(self, count: usize) -> Self {
        Self { dimensions: Some(count), ..self }
    }

    /// Puts the call in a queue of its own, which other calls cannot fill, and runs it between the layers of their
    /// batches. It is meant for queries that someone is waiting for.
    #[doc(alias = "priority")]
    pub fn urgent(self, is_urgent: bool) -> Self {
        Self { is_urgent, ..self }
    }
}

impl Items {
    pub fn len(&self) -> usize {
        match self {
            Self::Texts(texts) => texts.len(),
            Self::Pairs(pairs) => pairs.len(),
            Self::Tokens(sequences) => sequences.len(),
        }
    }

    pub fn bytes(&self, index: usize) -> usize {
        match self {
            Self::Texts(texts) => texts[index].len(),
            Self::Pairs(pairs) => pairs[index].iter().map(String::len).sum(),
            Self::Tokens(sequences) => size_of_val(&sequences[index][..]),
        }
    }
}
