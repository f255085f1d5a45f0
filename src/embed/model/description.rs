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
    /// What a checkpoint with a head puts before the encoder's names: transformers' `base_model_prefix`.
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
    /// This class, unless the folder names another.
    Usually(&'static str),
    /// This class, whatever the folder names.
    Always(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum NormKind {
    Layer,
    Rms,
    /// Gemma's RMS norm, which scales by `1 + weight`.
    RmsFromZero,
}

/// The embedding layer. A token's first vector is `norm(scale * word + position + type)`.
pub struct LookUp {
    pub words: Name,
    pub scale: f32,
    /// The table of learned positions, and its number of rows.
    pub positions: Option<(Name, usize)>,
    pub types: Option<Name>,
    pub norm: Option<Name>,
}

pub struct Layers {
    /// A layer's names follow this and its index.
    pub stack: Name,
    pub attention: Sublayer,
    pub heads: Heads,
    /// The softmax scale, which multiplies attention's scores.
    pub scale: f32,
    /// QK-norm: RMS norms of each query head and each key head, ahead of their rotary positions.
    pub head_norms: Option<[Name; 2]>,
    /// MPNet's relative position bias, which all layers share.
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
    /// The input projections, such as `q_proj`, `k_proj` and `v_proj`, or one fused projection that holds them all.
    pub opening: &'static [Name],
    /// The output projection, such as `o_proj` or `down_proj`.
    pub closing: Name,
    pub branch: Option<Name>,
    pub after: Option<Name>,
}

/// One kind of attention, as an entry of transformers' `layer_types` names it.
pub struct Scope {
    pub mask: Mask,
    pub rotary: Option<Frequencies>,
}

/// In a gated feed-forward (SwiGLU, GeGLU), the half of the opening's outputs that goes through the activation and then
/// multiplies the other half.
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
    /// If the file has no weights for the decoder, it is tied to the word embeddings.
    pub decoder: Name,
    /// The module that may hold the decoder's bias for it.
    pub bias: Name,
}

impl LookUp {
    /// Word embeddings alone, with no positions, types or norm.
    pub fn of(words: Name) -> Self {
        Self { words, scale: 1.0, positions: None, types: None, norm: None }
    }
}

impl Layers {
    /// Layers with full attention at the usual scale, and no rotary positions or gate.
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

    /// Whether a norm follows each residual sum. Otherwise the residual stream only grows.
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
    /// A classifier that reads the first token (CLS) through one hidden layer.
    pub fn of_first(dense: Name, activation: Activation, output: Name) -> Self {
        Self { pooling: Pooling::First, transform: Some(Transform { dense, activation, norm: None }), output }
    }
}
