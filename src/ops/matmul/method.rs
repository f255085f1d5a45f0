//! The GEMM methods, each of which is a main loop and a tile. The kernels' own `//@ variant` lines are the only list of
//! them.

use std::sync::LazyLock;

use super::operands::CHUNK;
use super::ping_pong;
use super::problem::{Problem, Purpose};
use crate::backend::Capabilities;
use crate::build::abi::{DType, Tier};
use crate::runtime::Kernel;
use crate::runtime::kernels::{
    LinearWave, LinearWgmma, MatmulCooperative, MatmulMma, MatmulSkinny, MatmulThin, MatmulTiled, MatmulWgmma,
    MatmulWide,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    /// Hopper's warpgroups, taking turns at the tensor cores.
    PingPong,
    /// Hopper's warpgroups with one tile to a block, for an encoder's batch of about one wave of tiles.
    Wave,
    Wgmma,
    Mma,
    Cooperative,
    /// `mma.sync` straight from memory, for a few rows.
    Skinny,
    /// `f32` and `f64`.
    Wide,
    /// A few rows with any strides.
    Thin,
    /// Any type and strides, on any device.
    Tiled,
}

#[derive(Debug)]
pub struct Method {
    pub family: Family,
    /// A block's tile.
    pub rows: usize,
    pub columns: usize,
    /// The bytes of k in a stage, and the stages, where a family has a choice.
    pub slice: usize,
    pub stages: usize,
    /// The blocks of a cluster that take tiles one above another, and multicast B.
    pub cluster: usize,
    /// The blocks of a cluster that share one tile by split-K.
    pub ways: usize,
    /// Its names in a tuning table, without and with split-K.
    pub names: [String; 2],
    variants: Vec<Variant>,
}

#[derive(Debug)]
struct Variant {
    kernel: &'static Kernel,
    dtype: DType,
    transposed: [bool; 2],
    /// Its `EPILOGUE`, `MAXIMA` or `KIND`.
    epilogue: usize,
    grain: usize,
}

/// How a method reads A and B.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub transposed: [bool; 2],
    /// Whether each operand must first be copied into aligned rows.
    pub packs: [bool; 2],
    pub grain: usize,
    pub epilogue: usize,
}

pub fn all() -> &'static [Method] {
    static METHODS: LazyLock<Vec<Method>> = LazyLock::new(|| {
        let families = [
            (Family::PingPong, LinearWgmma::variants()),
            (Family::Wave, LinearWave::variants()),
            (Family::Wgmma, MatmulWgmma::variants()),
            (Family::Mma, MatmulMma::variants()),
            (Family::Cooperative, MatmulCooperative::variants()),
            (Family::Skinny, MatmulSkinny::variants()),
            (Family::Wide, MatmulWide::variants()),
            (Family::Thin, MatmulThin::variants()),
            (Family::Tiled, MatmulTiled::variants()),
        ];
        let mut methods: Vec<Method> = Vec::new();
        for (family, kernels) in families {
            for method in kernels.iter().map(|kernel| Method::new(family, kernel)) {
                match methods.iter_mut().find(|known| known.names == method.names) {
                    Some(known) => known.variants.extend(method.variants),
                    None => methods.push(method),
                }
            }
        }
        methods
    });
    &METHODS
}

impl Method {
    fn new(family: Family, kernel: &'static Kernel) -> Self {
        let number = |name| kernel.number(name);
        let [rows, columns, slice, stages, ways] =
            ["ROWS", "COLUMNS", "SLICE", "STAGES", "WAYS"].map(|name| number(name).unwrap_or(1));
        let (side, cluster) =
            (number("SIDE").unwrap_or(0) * number("ACROSS").unwrap_or(0), number("CLUSTER").unwrap_or(1));
        let (rows, columns, cluster, name) = match family {
            Family::PingPong => (128, ping_pong::COLUMNS, 2, "ping-pong".into()),
            Family::Wave => (rows, columns, 1, format!("wave {rows}x{columns}/{ways}")),
            Family::Wgmma => (rows, columns, cluster, format!("wgmma {}x{columns}", rows * cluster)),
            Family::Skinny => (16, 32, 1, "skinny".into()),
            Family::Thin => (rows, 32, 1, format!("thin {rows}")),
            Family::Tiled => (side, side, 1, format!("tiled {side}")),
            _ => (rows, columns, 1, format!("{family:?} {rows}x{columns} {stages}x{slice}").to_lowercase()),
        };
        let variant = Variant {
            kernel,
            dtype: kernel.constant("T").or(kernel.constant("I")).and_then(DType::parse).expect("an operand type"),
            transposed: ["AT", "BT"].map(|name| number(name) == Some(1)),
            epilogue: number("EPILOGUE").or(number("MAXIMA")).or(number("KIND")).unwrap_or(0),
            grain: number("GRAIN").unwrap_or(CHUNK),
        };
        let names = [name.clone(), name + " split"];
        Self { family, rows, columns, slice, stages, cluster, ways, names, variants: vec![variant] }
    }

    pub fn has_tensor_cores(&self) -> bool {
        !matches!(self.family, Family::Wide | Family::Thin | Family::Tiled)
    }

    pub fn has_gate(&self) -> bool {
        matches!(self.family, Family::PingPong | Family::Wave | Family::Mma | Family::Cooperative)
    }

    pub fn takes_any_strides(&self) -> bool {
        matches!(self.family, Family::Thin | Family::Tiled)
    }

    /// Whether, in a search, its kernel also computes the norms of B's rows.
    pub fn computes_norms(&self) -> bool {
        matches!((self.family, self.rows), (Family::Mma, ..=64) | (Family::Wide, 32))
    }

    /// What the length of C's rows must be a multiple of.
    pub fn run_length(&self, dtype: DType) -> usize {
        match self.family {
            Family::Skinny | Family::Thin | Family::Tiled => 1,
            Family::Wide => CHUNK / dtype.size(),
            _ => 8,
        }
    }

    /// About how many of its tiles keep a multiprocessor busy.
    pub fn tiles_at_once(&self) -> usize {
        match (self.family, self.rows * self.columns) {
            (Family::Wgmma, _) => 128 / self.rows,
            (Family::PingPong | Family::Wave, _) | (_, 32_768..) => 1,
            (Family::Skinny, _) | (_, 8192..) => 2,
            (Family::Tiled, ..=1024) => 16,
            _ => 4,
        }
    }

    /// The variant that copies the least of the operands. `None` if the device runs no variant for this problem.
    pub fn reading(&self, device: &Capabilities, problem: &Problem) -> Option<Reading> {
        let epilogue = self.epilogue_for(problem)?;
        // TMA and the shaders read nothing past a row's end.
        let masks_ends = matches!(self.family, Family::PingPong | Family::Wave | Family::Wgmma | Family::Cooperative);
        let reading = |&Variant { transposed, grain, .. }: &Variant| {
            let packs = [0, 1].map(|i| {
                let storage = problem.storage[i];
                let alignment = if masks_ends { storage.start } else { storage.ends };
                !self.takes_any_strides() && (storage.is_transposed != transposed[i] || alignment < grain)
            });
            Reading { transposed, packs, grain, epilogue }
        };
        // A copy that also transposes costs more.
        let cost = |reading: &Reading| {
            let turns = |i: usize| usize::from(reading.transposed[i] != problem.storage[i].is_transposed);
            let copied =
                |i: usize| (usize::from(reading.packs[i]) * (1 + turns(i))).saturating_mul(problem.storage[i].len);
            (copied(0).saturating_add(copied(1)), CHUNK - reading.grain)
        };
        let suits = |variant: &&Variant| (variant.dtype, variant.epilogue) == (problem.dtype, epilogue);
        self.variants.iter().filter(suits).filter(|variant| self.runs(variant, device)).map(reading).min_by_key(cost)
    }

    fn epilogue_for(&self, problem: &Problem) -> Option<usize> {
        use {Family::*, Purpose::*};
        match (self.family, problem.purpose) {
            (Wave, purpose) => (purpose == Deferred && problem.sizes.batches == 1).then_some(0),
            // Timed alone, these tiles look level with `Wave`. Between an encoder's other kernels they are slower.
            (Wgmma, Deferred) if self.columns == 64 => None,
            (Wgmma, Sums) => Some(problem.dtype.is_quantized().into()),
            (Wgmma, Results | Deferred) | (Mma | Wide, Maxima { .. }) => Some(1),
            (Wgmma, Maxima { .. }) => Some(2),
            (PingPong, _) => problem.kind.filter(|_| problem.sizes.batches == 1).map(|kind| kind as usize),
            (Mma | Cooperative, _) => Some(0),
            (_, Deferred | Maxima { .. }) => None,
            _ => Some(0),
        }
    }

    fn runs(&self, Variant { kernel, dtype, .. }: &Variant, device: &Capabilities) -> bool {
        let has_code = match (self.family, device.tier) {
            (Family::Thin | Family::Tiled, _) => true,
            (Family::Cooperative, _) => device.has_cooperative(*dtype),
            // Turing's tiles are of no use where there is `cp.async`.
            (_, Some(tier)) => kernel.built_for(tier) >= Some(tier.min(Tier::Sm80)),
            (_, None) => false,
        };
        has_code && kernel.shared_bytes <= device.shared_bytes && self.cluster <= device.multiprocessors
    }
}
