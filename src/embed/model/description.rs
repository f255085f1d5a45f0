//! A model as data: its sizes, where its norms lie, what its layers see, and what its weights are called.
//!
//! A name is a module's in the weights' file, to which `.weight` and `.bias` are added. A bias is used if it is there.

use crate::build::abi::DType;
use crate::embed::sequences::Numbering;
use crate::nn::{Frequencies, Heads, Mask, Pooling};
use crate::ops::Activation;
use crate::ops::matmul::gate;

pub type Name = &'static str;

pub struct Description {
    /// What a model with a head puts before its other weights' names.
    pub prefixes: &'static [&'static str],
    pub tokenizer: TokenizerClass,
    /// The half type that holds its activations.
    pub dtype: DType,
    pub numbering: Numbering,
    pub hidden: usize,
    pub norm: NormKind,
    pub epsilon: f64,
    pub look_up: LookUp,
    pub layers: Layers,
    pub final_norm: Option<Name>,
    /// The head of its `ForSequenceClassification` form.
    pub classifier: Classifier,
    /// The head of its `ForMaskedLM` form.
    pub masked_lm: Option<MaskedLm>,
}

/// The class of transformers that reads its texts.
#[derive(Clone, Copy)]
pub enum TokenizerClass {
    /// Unless the folder names another.
    Usually(&'static str),
    /// Whatever the folder says.
    Always(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum NormKind {
    Layer,
    Rms,
    /// An RMS norm whose stored scales are one less than those that it applies.
    RmsFromZero,
}

/// A token's first vector is `norm(scale * word + position + type)`.
pub struct LookUp {
    pub words: Name,
    pub scale: f32,
    /// With its number of rows.
    pub positions: Option<(Name, usize)>,
    pub types: Option<Name>,
    pub norm: Option<Name>,
}

pub struct Layers {
    /// A layer's names follow this and its index.
    pub stack: Name,
    pub attention: Sublayer,
    pub heads: Heads,
    /// Of attention's scores.
    pub scale: f32,
    /// RMS norms of each query head and each key head, ahead of their rotary positions.
    pub head_norms: Option<[Name; 2]>,
    /// MPNet's table of biases by distance, which all layers share.
    pub distance_bias: Option<Name>,
    /// The kinds of attention that its layers have.
    pub scopes: Vec<Scope>,
    /// For each layer, the index of its scope.
    pub scope_of: Vec<u8>,
    pub feed_forward: Sublayer,
    pub intermediate: usize,
    pub activation: Activation,
    pub gate: Gate,
}

/// Half of a layer: `after(x + branch(closing(f(opening(before(x))))))`, where `f` is attention or an activation.
pub struct Sublayer {
    pub before: Option<Name>,
    /// Products whose outputs are joined, or one that has them all.
    pub opening: &'static [Name],
    pub closing: Name,
    pub branch: Option<Name>,
    pub after: Option<Name>,
}

pub struct Scope {
    pub mask: Mask,
    pub rotary: Option<Frequencies>,
}

/// Which half of the feed-forward's opening outputs goes through the activation, and then multiplies the other.
#[derive(Clone, Copy, PartialEq)]
pub enum Gate {
    None,
    First,
    Second,
}

/// A product as wide as its input, an activation, and perhaps a norm.
#[derive(Clone, Copy)]
pub struct Transform {
    pub dense: Name,
    pub activation: Activation,
    pub norm: Option<Name>,
}

pub struct Classifier {
    pub pooling: Pooling,
    pub transform: Option<Transform>,
    pub output: Name,
}

#[derive(Clone, Copy)]
pub struct MaskedLm {
    pub transform: Transform,
    /// Where it has no weights of its own, they are the table of words.
    pub decoder: Name,
    /// The module that may hold the decoder's bias for it.
    pub bias: Name,
}

impl LookUp {
    /// Words alone.
    pub fn of(words: Name) -> Self {
        Self { words, scale: 1.0, positions: None, types: None, norm: None }
    }
}

impl Layers {
    /// With full attention at the usual scale, and no rotary positions or gate.
    pub fn new(stack: Name, count: usize, heads: Heads, halves: [Sublayer; 2], inner: (usize, Activation)) -> Self {
        let ([attention, feed_forward], (intermediate, activation)) = (halves, inner);
        Self {
            stack,
            attention,
            scale: (heads.size as f32).sqrt().recip(),
            heads,
            head_norms: None,
            distance_bias: None,
            scopes: vec![Scope { mask: Mask::Full, rotary: None }],
            scope_of: vec![0; count],
            feed_forward,
            intermediate,
            activation,
            gate: Gate::None,
        }
    }

    /// Whether each sum is normalised. Otherwise the residual stream only grows.
    pub fn are_post_norm(&self) -> bool {
        self.feed_forward.after.is_some()
    }

    /// The outputs of the feed-forward's opening, whose gates are padded to whole runs.
    pub fn expanded(&self) -> usize {
        if self.gate == Gate::None { self.intermediate } else { 2 * self.intermediate.next_multiple_of(gate::RUN) }
    }
}

impl Sublayer {
    pub fn post_norm(opening: &'static [Name], closing: Name, norm: Name) -> Self {
        Self { before: None, opening, closing, branch: None, after: Some(norm) }
    }

    /// The first layer's attention leaves this norm out if the look-up ends in one.
    pub fn pre_norm(norm: Name, opening: &'static [Name], closing: Name) -> Self {
        Self { before: Some(norm), opening, closing, branch: None, after: None }
    }
}

impl Classifier {
    /// Of the first token, through one hidden layer.
    pub fn of_first(dense: Name, activation: Activation, output: Name) -> Self {
        Self { pooling: Pooling::First, transform: Some(Transform { dense, activation, norm: None }), output }
    }
}
