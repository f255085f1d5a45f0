//! The products of a layer that defers its norms: which kernel serves a batch, and its launch.

use super::loader::Loader;
use crate::backend::{Capabilities, Grid};
use crate::build::abi::{DType, Tier};
use crate::embed::model::description::{Description, Gate, NormKind, Sublayer};
use crate::error::{Error, Result};
use crate::nn;
use crate::ops::matmul::{Kind, Norm, Plan, Problem, Purpose, Sizes, Terms, gate};
use crate::ops::rows::one_batch;
use crate::ops::{self, Activation, Epilogue};
use crate::runtime::kernels::{LinearCooperative, LinearFew, LinearPlain};
use crate::runtime::{Stream, Tensor, Work};

const FEW_ROWS: usize = 16;
/// The most `tokens * hidden` for [`Method::Few`], whose kernels read the weights again for each 16 rows. Past this,
/// that costs more than it saves.
const FEW_ELEMENTS: usize = 128 * 384;
/// Hopper's planned kernels also fetch their weights early, so they overtake sooner.
const FEW_ELEMENTS_ON_HOPPER: usize = 64 * 384;
/// Keeps every index in 32 bits, and every loop short.
const MAX_WIDTH: usize = 1 << 14;

/// How a batch goes through the products. `Few` and `Planned` lay out the rows' moments differently, so a batch keeps
/// to one method.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Kernels for a few rows, which are bound by latency.
    Few,
    /// The planner's kernels on tensor cores.
    Planned,
    /// Ordinary products, with a pass for each norm. The folded weights serve this too, so they are held once.
    Separate,
}

/// Whether folding this model's norms would let any batch skip their passes.
pub fn suits(device: &Capabilities, dtype: DType, description: &Description) -> bool {
    let Description { hidden, layers, look_up, final_norm, .. } = description;
    let least_tier = if dtype == DType::F16 { Tier::Sm75 } else { Tier::Sm80 };
    let has_kernels = device.tier.map_or(device.max_threads >= 256, |tier| tier >= least_tier);
    let fits = layers.expanded().is_multiple_of(8) && layers.intermediate.max(*hidden) <= MAX_WIDTH;
    let has_epilogue = match layers.gate {
        Gate::None => layers.activation == Activation::Gelu,
        Gate::First | Gate::Second => gate::is_in_epilogues(layers.activation, dtype),
    };
    let is_post_norm = layers.are_post_norm();
    let has_one_norm = |half: &Sublayer| {
        half.branch.is_none() && half.after.is_some() == is_post_norm && half.before.is_some() != is_post_norm
    };
    let has_ends = final_norm.is_some() != is_post_norm && (look_up.norm.is_some() || !is_post_norm);
    let is_plain = has_ends && has_one_norm(&layers.attention) && has_one_norm(&layers.feed_forward);
    has_kernels && fits && has_epilogue && is_plain && dtype != DType::F32
}

pub fn plan(stream: &Stream, tokens: usize, products: &[Folded; 4]) -> Method {
    let has_plan = |Folded { weight, .. }: &Folded| {
        let sizes = Sizes { batches: 1, m: tokens, n: weight.shape()[0], k: weight.shape()[1] };
        Plan::new(stream, &Problem::dense(weight.dtype(), sizes, Purpose::Deferred)).is_some()
    };
    let is_hopper = stream.capabilities().tier == Some(Tier::Sm90a);
    let few_elements = if is_hopper { FEW_ELEMENTS_ON_HOPPER } else { FEW_ELEMENTS };
    if tokens <= FEW_ROWS.max(few_elements / products[0].weight.shape()[1]) {
        Method::Few
    } else if products.iter().all(has_plan) {
        Method::Planned
    } else {
        Method::Separate
    }
}

/// The strips and the columns that a block of `linear_few` takes, so that all the blocks run at once.
fn few_tile(device: &Capabilities, kind: Kind, [m, n, _]: [usize; 3]) -> [usize; 2] {
    let (strips, units) = (m.div_ceil(FEW_ROWS), device.multiprocessors);
    let (width, at_once) = match kind {
        Kind::Close => (16, units),
        Kind::Project if strips * n.div_ceil(16) <= 2 * units => (16, 2 * units),
        _ => (32, 2 * units),
    };
    [strips.div_ceil((at_once / n.div_ceil(width)).max(1)), width]
}

/// The model's kind of norm, with no scales or shifts of its own.
#[derive(Clone)]
pub struct UnitNorm(nn::Norm);

impl UnitNorm {
    pub fn new(Loader { stream, description, dtype, .. }: Loader<'_>) -> Result<Self> {
        let weight = ops::cast(stream, &ops::full(stream, [description.hidden], 1.0_f32)?, dtype)?;
        let bias = (description.norm == NormKind::Layer).then(|| stream.zeros_of(dtype, weight.shape())).transpose()?;
        Ok(Self(nn::Norm { weight, bias, epsilon: description.epsilon }))
    }

    pub fn with_epsilon(&self, epsilon: f64) -> Self {
        Self(nn::Norm { epsilon, ..self.0.clone() })
    }

    fn deferred<'a>(norm: Option<&Self>, moments: Option<&'a Tensor<f32>>) -> Norm<'a> {
        let (epsilon, is_rms) = norm.map_or((0.0, false), |Self(norm)| (norm.epsilon as f32, norm.bias.is_none()));
        Norm { moments: norm.and(moments), epsilon, is_rms }
    }
}

pub struct Folded {
    kind: Kind,
    activation: Option<Activation>,
    weight: Tensor,
    bias: Tensor,
    scales: Tensor,
    /// The bias and the scales in pairs, as the fused kernels read them.
    columns: Tensor,
    /// The norm of the rows that the product reads or adds to. `None` if it takes them as they are.
    norm: Option<UnitNorm>,
}

/// A batch's residual stream, between two sublayers.
pub struct Rows {
    pub values: Tensor,
    /// The normalised values, where a separate pass made them.
    normalized: Option<Tensor>,
    /// Sums and sums of squares, in the layout of the method's kernel.
    moments: Option<Tensor<f32>>,
    method: Method,
}

impl Rows {
    pub fn new(stream: &Stream, values: Tensor, method: Method) -> Result<Self> {
        // The kernels for a few rows find the moments as they read the rows.
        let moments = (method == Method::Few).then(|| stream.empty([values.shape()[0], 2])).transpose()?;
        Ok(Self { values, normalized: None, moments, method })
    }
}

impl Folded {
    /// From a weight, a bias, and the scales of the residual's columns.
    pub fn new(loader: Loader<'_>, kind: Kind, tensors: [&Tensor; 3], norm: Option<UnitNorm>) -> Result<Self> {
        let Loader { stream, dtype, description, .. } = loader;
        let [weight, bias, scales] = tensors.map(|tensor| ops::cast(stream, tensor, dtype));
        let (weight, bias, scales, n) = (weight?, bias?, scales?, tensors[1].len());
        let columns = ops::concatenate(stream, &[&bias.reshape([n, 1])?, &scales.reshape([n, 1])?], 1)?;
        let activation = matches!(kind, Kind::Expand | Kind::Gate).then_some(description.layers.activation);
        Ok(Self { kind, activation, weight, bias, scales, columns, norm })
    }

    /// The product of the rows, once normalised.
    pub fn read(&self, stream: &Stream, rows: &mut Rows) -> Result<Tensor> {
        if let (Some(UnitNorm(norm)), None) = (&self.norm, &rows.moments) {
            rows.normalized = Some(norm.run(stream, &rows.values)?);
        }
        self.run(stream, &rows.normalized.as_ref().unwrap_or(&rows.values).clone(), rows)
    }

    /// Adds the product of `x` to the rows, or to their norm.
    pub fn add_to(&self, stream: &Stream, x: Tensor, rows: &mut Rows) -> Result<()> {
        (rows.values, rows.normalized) = (self.run(stream, &x, rows)?, None);
        Ok(())
    }

    fn run(&self, stream: &Stream, x: &Tensor, rows: &mut Rows) -> Result<Tensor> {
        let sizes @ [m, n, k] = [x.shape()[0], self.weight.shape()[0], x.shape()[1]];
        let shape = [m, if self.kind == Kind::Gate { n / 2 } else { n }];
        let bytes = (x.bytes() + self.weight.bytes() + m * shape[1] * x.dtype().size()) as u64;
        let _operation = stream.operation("linear", Work { bytes, flops: 2 * (m * n * k) as u64 });
        match (rows.method, &mut rows.moments) {
            (Method::Few, Some(moments)) => self.for_few(stream, sizes, shape, [x, &rows.values], moments),
            (Method::Planned, _) => self.by_plan(stream, x, rows)?.reshape(shape),
            _ => self.separately(stream, x, self.norm.as_ref().and(rows.normalized.as_ref()).unwrap_or(&rows.values)),
        }
    }

    fn separately(&self, stream: &Stream, x: &Tensor, rows: &Tensor) -> Result<Tensor> {
        let (weight, biased) = (&self.weight.t(), Epilogue::new().bias(&self.bias));
        match (self.kind, self.activation) {
            (Kind::Close, _) => {
                let residual = ops::map(stream, (rows, &self.scales), |(row, scale)| row * scale)?;
                ops::matmul_fused(stream, x, weight, biased.residual(&residual))
            }
            (Kind::Gate, Some(activation)) => ops::matmul_fused(stream, x, weight, biased.gate(activation)),
            (_, it) => ops::matmul_fused(stream, x, weight, it.into_iter().fold(biased, Epilogue::activation)),
        }
    }

    fn for_few(
        &self,
        stream: &Stream,
        sizes: [usize; 3],
        shape: [usize; 2],
        [x, residual]: [&Tensor; 2],
        moments: &mut Tensor<f32>,
    ) -> Result<Tensor> {
        let (device, mut y) = (stream.capabilities(), stream.output(x.dtype(), &shape)?);
        let ([m, n, k], Norm { epsilon, is_rms, .. }) =
            (sizes.map(|size| size as u32), UnitNorm::deferred(self.norm.as_ref(), None));
        macro_rules! launch {
            ($strips:expr, $across:expr, $kernel:ident { $($fields:tt)* }) => {{
                let kernel = $kernel {
                    x,
                    weight: &self.weight,
                    columns: &self.columns,
                    residual,
                    moments,
                    y: &mut y,
                    m,
                    n,
                    k,
                    is_raw: self.norm.is_some().into(),
                    epsilon,
                    is_rms: is_rms.into(),
                    activation: self.activation.map_or(0, Activation::code),
                    kind: self.kind as usize,
                    $($fields)*
                };
                let grid = Grid::blocks(sizes[0].div_ceil($strips * FEW_ROWS) * sizes[1].div_ceil($across));
                // SAFETY: the kernel checks rows, columns and k, which are whole packets, and a gate has whole runs. No
                // kernel writes the weights and columns, which it may read ahead of its turn.
                unsafe { kernel.launch(stream, grid) }
            }};
        }
        let has_room =
            device.max_threads >= 512 && device.shared_bytes >= LinearCooperative::variants()[0].shared_bytes;
        match device.tier {
            Some(_) => {
                let [strips, width] = few_tile(device, self.kind, sizes);
                launch!(strips, width, LinearFew { strips: strips as u32, width })
            }
            None if has_room && device.has_cooperative(x.dtype()) => launch!(1, 16, LinearCooperative {}),
            None => launch!(1, 4, LinearPlain {}),
        }?;
        Ok(y)
    }

    fn by_plan(&self, stream: &Stream, x: &Tensor, rows: &mut Rows) -> Result<Tensor> {
        let (operands, residual) = ([&one_batch(x)?, &one_batch(&self.weight)?], one_batch(&rows.values)?);
        let terms = &Terms {
            bias: Some(&self.columns),
            activation: self.activation,
            has_gate: self.kind == Kind::Gate,
            residual: (self.kind == Kind::Close).then_some(&residual),
            norm: Some(UnitNorm::deferred(self.norm.as_ref(), rows.moments.as_ref())),
            ..Terms::default()
        };
        let plan = Plan::new(stream, &Problem::with_terms(operands[0], operands[1], terms, x.dtype()));
        let plan = plan.ok_or_else(|| Error::Unsupported(format!("a deferred norm of {x:?}")))?;
        if self.kind != Kind::Close {
            return plan.results(stream, operands, terms, x.dtype());
        }
        let (y, moments) = plan.close(stream, operands, terms)?;
        rows.moments = Some(moments);
        Ok(y)
    }
}
