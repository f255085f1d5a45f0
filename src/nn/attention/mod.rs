//! Self-attention within each sequence of a packed batch, by FlashAttention.

mod plan;

use std::f32::consts::LOG2_E;

#[cfg(feature = "embed")]
pub(crate) use plan::LONG_SEQUENCE;
use plan::{Method, Problem, plan};

use super::packed::{Capacity, MAX_TOKENS, QUERIES, SPAN};
use super::{Heads, Packed, dense_matrix};
use crate::backend::{Capabilities, Grid};
use crate::error::{Error, Result, require};
use crate::ops;
use crate::runtime::kernels::{AttentionCooperative, AttentionMma, AttentionPlain, AttentionWgmma};
use crate::runtime::{Stream, Tensor, Work};

/// The keys that a query sees, all within its own sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mask {
    /// Every key of its sequence.
    Full,
    /// Its own and the earlier ones.
    Causal,
    /// Its own and those near it: a sliding window, which is causal if `after` is zero.
    Window {
        /// How many earlier keys it sees.
        before: usize,
        /// How many later keys it sees.
        after: usize,
    },
}

/// `softmax(scale q kᵀ) v` for each head, by FlashAttention's online softmax: no score is stored, so the memory is
/// linear in the length. Keys that a mask hides cost nothing.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// use warpline::nn::{Attention, Heads, Mask, Packed};
///
/// // A row is a token's query, key and value. Queries of zero weigh all the keys that they see alike.
/// let qkv = stream.upload(&[0.0_f32, 1.0, 2.0, 0.0, 1.0, 4.0], [2, 3])?;
/// let causal = Attention::new(Heads::new(1, 1)).mask(Mask::Causal);
/// let y = stream.download(&causal.run(&stream, &Packed::new(&stream, &[2])?, &qkv)?).wait()?;
/// assert!((y[0] - 2.0).abs() < 1e-4 && (y[1] - 3.0).abs() < 1e-4);
/// # Ok::<(), warpline::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias = "scaled_dot_product_attention", alias = "flash_attn_varlen")]
pub struct Attention {
    heads: Heads,
    mask: Mask,
    scale: f32,
    /// A relative position bias, times `log2(e)`, since the kernels' softmax is in base 2.
    distance_bias: Option<Tensor<f32>>,
}

impl Attention {
    /// A relative position bias is constant past this distance.
    pub(crate) const REACH: i32 = 128;

    /// Attention with a full mask, and a scale of `1 / sqrt(head size)`.
    pub fn new(heads: Heads) -> Self {
        Self { scale: (heads.size as f32).sqrt().recip(), heads, mask: Mask::Full, distance_bias: None }
    }

    /// Limits the keys that each query sees.
    pub fn mask(self, mask: Mask) -> Self {
        Self { mask, ..self }
    }

    /// Replaces the scale of the scores. It must be positive.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Adds to each score its head's bias for the distance from query to key, from `-REACH` to `REACH`.
    pub(crate) fn distance_bias(self, stream: &Stream, bias: &Tensor<f32>) -> Result<Self> {
        let bias = bias.reshape([self.heads.queries, 2 * Self::REACH as usize + 1])?;
        Ok(Self { distance_bias: Some(ops::map(stream, &bias, |bias| bias * LOG2_E)?), ..self })
    }

    /// The longest sequence whose keys a device's loops can go through.
    pub(crate) fn longest(&self, device: &Capabilities) -> usize {
        // The plain shader takes an iteration for each key, and a quarter more for the widest heads.
        let keys = |budget: usize| if self.heads.size > 128 { budget / 5 * 4 } else { budget };
        let [before, after] = self.window();
        device.loop_budget.map(keys).filter(|&keys| before + QUERIES + after > keys).unwrap_or(MAX_TOKENS)
    }

    fn window(&self) -> [usize; 2] {
        match self.mask {
            Mask::Full => [MAX_TOKENS; 2],
            Mask::Causal => [MAX_TOKENS, 0],
            Mask::Window { before, after } => [before.min(MAX_TOKENS), after.min(MAX_TOKENS)],
        }
    }

    /// The attended values, `[tokens, query heads * size]`. `qkv` has a row for each token, laid out as [`Heads`] says.
    ///
    /// Heads of 32, 64, 128 and 256 are read where they lie. Any other size goes through a padded copy.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] if `qkv` does not match the tokens and the heads, or the key heads do not divide the
    /// query heads. [`Error::Unsupported`] for heads of over 256 elements; and on Mesa's software adapter, for a query
    /// with over 32,768 keys, or 26,212 if heads pass 128.
    pub fn run<T>(&self, stream: &Stream, packed: &Packed, qkv: &Tensor<T>) -> Result<Tensor<T>> {
        self.heads.check("attention", packed, qkv)?;
        require!(self.scale > 0.0 && self.scale.is_finite(), "attention needs a positive scale, not {}", self.scale);
        let (qkv, most) = (dense_matrix(stream, "attention", qkv)?, self.longest(stream.capabilities()));
        if packed.capacity.longest > most {
            let why = format!("attention over {} tokens; this device's loops end at {most}", packed.capacity.longest);
            return Err(Error::Unsupported(why));
        }
        let (tokens, padded, Heads { queries, size, .. }) = (packed.tokens(), self.heads.padded(), &self.heads);
        if padded.size == *size {
            return self.run_whole(stream, packed, &qkv, *size).map(Tensor::cast);
        }
        let mut wide = stream.zeros_of(qkv.dtype(), [tokens, padded.count(), padded.size])?;
        stream.copy_into(&qkv.reshape([tokens, padded.count(), *size])?, &mut *wide.slice_mut(2, ..*size)?)?;
        let y = self.run_whole(stream, packed, &wide, padded.size)?.reshape([tokens, *queries, padded.size])?;
        stream.copy(&y.slice(2, ..*size)?)?.reshape([tokens, queries * size]).map(Tensor::cast)
    }

    /// Rows of no sequence are left unwritten.
    fn run_whole(&self, stream: &Stream, packed: &Packed, qkv: &Tensor, size: usize) -> Result<Tensor> {
        let (device, heads, [before, after]) = (stream.capabilities(), self.heads.queries, self.window());
        let mut y = stream.output(qkv.dtype(), &[packed.tokens(), heads * size])?;
        let _operation = stream.operation("attention", Work::bytes(qkv.bytes() + y.bytes()));
        let Capacity { tokens, sequences, tiles: all_tiles, longest } = packed.capacity;
        let (mean, window, has_bias) = (tokens / sequences.max(1), before + 1 + after, self.distance_bias.is_some());
        let problem = Problem { dtype: qkv.dtype(), size, tasks: all_tiles * heads, mean, longest, window, has_bias };
        let method = plan(device, problem);
        // The work grows with the square of a sequence's length. The launch may be replayed for any sequences
        // that fit the batch, so each tile counts as one of the longest.
        let speedup = if method == Method::Plain { 1 } else { Capabilities::TENSOR_CORE_SPEEDUP };
        let keys = longest.min(before + QUERIES + after) as u64;
        let tile_flops = (4 * QUERIES * heads * size) as u64 * keys / speedup;
        let most = device.max_launch_flops.map_or(u64::MAX, |flops| flops / tile_flops.max(1));
        let most = most.min(all_tiles as u64).max(1) as usize;
        // Without a bias, any tensor that kernels only read can stand in for it.
        let bias = self.distance_bias.clone().map_or_else(|| packed.tiles.reinterpret(), Ok)?;
        for first in (0..all_tiles).step_by(most) {
            let count = most.min(all_tiles - first);
            macro_rules! launch {
                ($blocks:expr, $kernel:ident { $($fields:tt)* }) => {{
                    let kernel = $kernel {
                        tiles: &packed.tiles.slice(0, SPAN * first..SPAN * (first + count))?,
                        y: &mut y,
                        count: count as u32,
                        heads: heads as u32,
                        kv_heads: self.heads.key_values as u32,
                        before: before as i32,
                        after: after as i32,
                        scale: self.scale * LOG2_E,
                        size,
                        $($fields)*
                    };
                    let grid = Grid::blocks($blocks).flops((count as u64).saturating_mul(tile_flops));
                    // SAFETY: a block reads by TMA, or else only its tiles' sequence, which lies within the rows that
                    // were checked. It writes only its own head of their rows. No kernel writes the tiles.
                    unsafe { kernel.launch(stream, grid) }
                }};
            }
            let (blocks, bias, has_bias) = (count * heads, &bias, has_bias.into());
            match method {
                Method::Wgmma { consumers } => {
                    let blocks = (count.div_ceil(consumers) * heads).min(device.multiprocessors);
                    launch!(
                        blocks,
                        AttentionWgmma { qkv: &qkv.reshape([1, tokens, self.heads.count() * size])?, consumers }
                    )
                }
                Method::Mma { keys, strips } => {
                    let blocks = blocks.min(problem.most_blocks(device));
                    launch!(blocks, AttentionMma { qkv, bias, has_bias, keys, strips })
                }
                Method::Cooperative => launch!(blocks, AttentionCooperative { qkv, bias, has_bias }),
                Method::Plain => launch!(blocks, AttentionPlain { qkv, bias, has_bias }),
            }?;
        }
        Ok(y)
    }
}
