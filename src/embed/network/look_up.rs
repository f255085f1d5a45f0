//! The embedding layer: token ids to their first vectors, from the tables of words, positions and token types.

use super::Batch;
use super::loader::Loader;
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::embed::model::description::LookUp;
use crate::error::Result;
use crate::nn::{Embedding, Norm};
use crate::ops;
use crate::runtime::kernels::LookUpTokens;
use crate::runtime::{Stream, Tensor, Work};

const LANES: usize = 32;

pub struct Tables {
    pub words: Embedding,
    rest: Rest,
}

enum Rest {
    /// BERT's sum and layer norm, which one kernel does.
    Fused {
        positions: Tensor,
        types: Tensor,
        weight: Tensor,
        bias: Tensor,
        epsilon: f32,
    },
    Separate {
        scale: f32,
        positions: Option<Embedding>,
        types: Option<Embedding>,
        norm: Option<Norm>,
        dtype: DType,
    },
}

impl Tables {
    /// `residual` is the type of the vectors that it gives.
    pub fn load(loader @ Loader { stream, description, dtype, .. }: Loader<'_>, residual: DType) -> Result<Self> {
        let (LookUp { words, scale, positions, types, norm }, hidden) = (&description.look_up, description.hidden);
        let (words, type_count) = (loader.table(words, description.numbering.words)?, description.numbering.types);
        let whole = |module: &str, rows| loader.tensor(&format!("{module}.weight"), &[rows, hidden], dtype);
        if let (Some((positions, rows)), Some(norm), true) = (positions, norm, *scale == 1.0 && residual == dtype)
            && let Norm { weight, bias: Some(bias), epsilon } = loader.norm(norm, hidden, dtype)?
        {
            let types =
                types.map_or_else(|| stream.zeros_of(dtype, [type_count, hidden]), |it| whole(it, type_count))?;
            let rest =
                Rest::Fused { positions: whole(positions, *rows)?, types, weight, bias, epsilon: epsilon as f32 };
            return Ok(Self { words, rest });
        }
        let rest = Rest::Separate {
            scale: *scale,
            positions: positions.map(|(module, rows)| loader.table(module, rows)).transpose()?,
            types: types.map(|module| loader.table(module, type_count)).transpose()?,
            norm: norm.map(|module| loader.norm(module, hidden, DType::F32)).transpose()?,
            dtype: residual,
        };
        Ok(Self { words, rest })
    }

    pub fn look_up(&self, stream: &Stream, batch: &Batch) -> Result<Tensor> {
        match &self.rest {
            Rest::Fused { positions, types, weight, bias, epsilon } => {
                self.fused(stream, batch, [positions, types, weight, bias], *epsilon)
            }
            Rest::Separate { scale, positions, types, norm, dtype } => {
                let words = self.words.run(stream, &batch.ids()?)?;
                let mut sums: Tensor = ops::map(stream, &words, |word| word.cast_to(DType::F32) * f64::from(*scale))?;
                for (table, ids) in [(positions, batch.packed.positions()), (types, &batch.types()?)] {
                    let Some(table) = table else { continue };
                    ops::map_in_place(stream, &mut sums, &table.run(stream, ids)?, |sum, it| {
                        sum + it.cast_to(sum.dtype)
                    })?;
                }
                norm.as_ref()
                    .map_or_else(|| ops::cast(stream, &sums, *dtype), |norm| norm.run_as(stream, &sums, *dtype))
            }
        }
    }

    fn fused(&self, stream: &Stream, batch: &Batch, tensors: [&Tensor; 4], epsilon: f32) -> Result<Tensor> {
        let [positions, types, weight, bias] = tensors;
        let (count, hidden) = (batch.packed.tokens(), positions.shape()[1]);
        let (mut y, mut first_word) = (stream.output(positions.dtype(), &[count, hidden])?, 0);
        let _operation = stream.operation("look_up", Work::bytes(2 * y.bytes()));
        for words in &self.words.parts {
            let word_count = words.shape()[0] as u32;
            let kernel = LookUpTokens {
                tokens: &batch.tokens,
                words,
                positions,
                types,
                weight,
                bias,
                y: &mut y,
                count: count as u32,
                hidden: hidden as u32,
                first_word,
                word_count,
                epsilon,
                width: 16 / words.dtype().size(),
            };
            // SAFETY: a batch's positions and types are in range, the kernel checks the ids, and rows
            // are whole packets.
            unsafe { kernel.launch(stream, Grid::threads(count * LANES)) }?;
            first_word += word_count;
        }
        Ok(y)
    }
}
