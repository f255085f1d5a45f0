//! Rotary position embedding (RoPE).

use super::{Frequencies, Heads, Packed, check_dtype, is_dense};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::{Result, require};
use crate::ops;
use crate::runtime::kernels::RotateHeads;
use crate::runtime::{Stream, Tensor, Work};

/// The threads that share a head.
const LANES: usize = 8;

/// Rotary position embedding: rotates each query and key head by its token's position. Clones share one table of
/// angles.
///
/// Of a head's first `d` elements, where `d` is the frequencies' dimensions, `i` pairs with `i + d / 2`, as in
/// transformers' `rotate_half`. Any further elements stay as they are.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// use warpline::nn::{Frequencies, Heads, Packed, Rotary};
///
/// let rotary = Rotary::new(&stream, &Frequencies::new(8, 10_000.0), 16)?;
/// let mut qkv = ops::full(&stream, [2, 24], 1.0_f32)?;
/// rotary.run(&stream, &Packed::new(&stream, &[2])?, &Heads::new(1, 8), &mut qkv)?;
/// // At position 1, the first pair turns by one radian.
/// assert!((stream.download(&qkv).wait()?[24] - (1.0_f32.cos() - 1.0_f32.sin())).abs() < 1e-5);
/// # Ok::<(), warpline::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "rope")]
pub struct Rotary {
    /// Each position's cosines, then its sines.
    table: Tensor<f32>,
    /// The scales for queries, then for keys.
    weights: Tensor<f32>,
    /// The epsilon of the heads' RMS norm, if they have one.
    epsilon: Option<f32>,
}

impl Rotary {
    pub(crate) const MAX_POSITIONS: usize = 1 << 20;

    /// A table for sequences of up to `positions` tokens. It blocks while the host computes the angles, in `f64`.
    ///
    /// # Errors
    /// [`Error::InvalidInput`](crate::Error::InvalidInput) unless `positions` is from 1 to 2²⁰, and the frequencies are
    /// finite and cover a multiple of 8 dimensions, up to 256.
    pub fn new(stream: &Stream, frequencies: &Frequencies, positions: usize) -> Result<Self> {
        let dimensions = frequencies.dimensions;
        let fits = (8..=Heads::MAX_SIZE).contains(&dimensions) && dimensions.is_multiple_of(8);
        require!(fits, "rotary positions turn a multiple of 8 elements, up to 256, not {dimensions}");
        require!((1..=Self::MAX_POSITIONS).contains(&positions), "rotary positions number 1 to 2^20, not {positions}");
        let steps = Vec::from_iter((0..dimensions / 2).map(|pair| frequencies.of_pair(pair)));
        let are_finite = steps.iter().chain([&frequencies.amplitude]).all(|value| value.is_finite());
        require!(are_finite, "{frequencies:?} are not finite");

        let mut table = vec![0.0; positions * dimensions];
        for (position, row) in table.chunks_mut(dimensions).enumerate() {
            for (pair, step) in steps.iter().enumerate() {
                let (sine, cosine) = (position as f64 * step).sin_cos();
                row[pair] = (frequencies.amplitude * cosine) as f32;
                row[steps.len() + pair] = (frequencies.amplitude * sine) as f32;
            }
        }
        let weights = stream.upload(&vec![1.0; 2 * dimensions], [2 * dimensions])?;
        Ok(Self { table: stream.upload(&table, [positions, dimensions])?, weights, epsilon: None })
    }

    /// A copy that first applies an RMS norm to the elements that it rotates (QK-norm). `query` has the norm's weights
    /// for every query head, and `key` for every key head.
    #[doc(alias = "q_norm", alias = "k_norm")]
    pub fn normalizing<T>(&self, stream: &Stream, [query, key]: [&Tensor<T>; 2], epsilon: f64) -> Result<Self> {
        let dimensions = self.table.shape()[1];
        let fits = [query, key].iter().all(|scales| scales.shape() == [dimensions]) && epsilon >= 0.0;
        require!(fits, "a norm of {dimensions} elements cannot take {query:?} and {key:?}, with epsilon {epsilon}");
        let weights = ops::cast(stream, &ops::concatenate(stream, &[query, key], 0)?, DType::F32)?.cast();
        Ok(Self { table: self.table.clone(), weights, epsilon: Some(epsilon as f32) })
    }

    /// Rotates the queries and keys of `qkv` in place.
    ///
    /// # Errors
    /// [`Error::InvalidInput`](crate::Error::InvalidInput) unless `qkv` is contiguous, aligned to 16 bytes and the only
    /// handle on its memory; the size of a head is a multiple of 4, and at least the frequencies' dimensions; and every
    /// sequence fits the table.
    pub fn run<T>(&self, stream: &Stream, packed: &Packed, heads: &Heads, qkv: &mut Tensor<T>) -> Result<()> {
        let (positions, dimensions) = (self.table.shape()[0], self.table.shape()[1]);
        heads.check("rotary positions", packed, qkv)?;
        check_dtype("rotary positions", qkv.dtype())?;
        let size = heads.size;
        require!(size >= dimensions && size.is_multiple_of(4), "cannot turn {dimensions} elements of heads of {size}");
        let longest = packed.capacity.longest;
        require!(longest <= positions, "{longest} tokens are past the {positions} rotary positions");
        require!(is_dense(qkv), "rotary positions need a contiguous tensor that starts on 16 bytes");
        let turned = packed.tokens() * (heads.queries + heads.key_values);
        if turned == 0 {
            return Ok(());
        }
        let _operation = stream.operation("rotary", Work::bytes(2 * turned * dimensions * qkv.dtype().size()));
        let kernel = RotateHeads {
            qkv: qkv.cast_mut(),
            positions: packed.positions(),
            table: &self.table,
            weights: &self.weights,
            count: packed.tokens() as u32,
            heads: heads.queries as u32,
            kv_heads: heads.key_values as u32,
            size: size as u32,
            half_len: (dimensions / 2) as u32,
            rounds: (dimensions / 8).div_ceil(LANES).next_power_of_two(),
            has_norm: self.epsilon.is_some().into(),
            epsilon: self.epsilon.unwrap_or(0.0),
        };
        // SAFETY: every position is below the longest length, and so in the table. Heads and their halves are whole
        // packets, and each thread writes only the packets that it read.
        unsafe { kernel.launch(stream, Grid::threads(turned * LANES)) }
    }
}
