//! The GEMM planner, a cost model. It lists every main loop, tile and split-K that could serve, and takes the quickest
//! by the engine's tuning table.

use std::cell::RefCell;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::bounds;
use super::method::{self, Family, Method, Reading};
use super::problem::{Problem, Purpose, Sizes};
use super::terms::Kind;
use super::{thin, tiled};
use crate::backend::Capabilities;
use crate::build::abi::DType;
use crate::runtime::Stream;
use crate::tuning::table::{self, Table};

const RECENT_PLANS: usize = 128;
/// The microseconds that a launch costs.
const LAUNCH: f64 = 2.5;
/// The microseconds in which the blocks of a cluster exchange their sums.
const EXCHANGE: f64 = 0.7;
/// Sizes and tile numbers are 32-bit and signed.
const MAX_INDEX: usize = (1 << 31) - 1024;
/// The longest sum of `i8` products that cannot overflow.
const MAX_INTEGER_DEPTH: usize = (1 << 17) - 1;
/// Wide tiles have no room to promote their sums of e4m3 products to `f32`, and stay within the stated error only up to
/// this k.
const MAX_UNPROMOTED_DEPTH: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub(super) problem: Problem,
    pub(super) method: &'static Method,
    pub(super) reading: Reading,
    /// Split-K cuts k into this many parts of `part_k`, whose sums are then added in order.
    pub(super) parts: usize,
    pub(super) part_k: usize,
    /// The batches and the rows in one launch, if a watchdog allows less than all.
    pub(super) steps: Option<[usize; 2]>,
}

impl Plan {
    /// `None` where the device has no kernel for an 8-bit type, a deferred norm or maxima.
    pub fn new(stream: &Stream, problem: &Problem) -> Option<Self> {
        thread_local! {
            /// Planning takes as long as a small product, so each thread keeps some plans, with their tables' ids.
            static RECENT: RefCell<Vec<Option<(u64, Plan)>>> = RefCell::new(vec![None; RECENT_PLANS]);
        }
        let (device, table) = (stream.capabilities(), stream.engine().table());
        if let Some(plan) =
            table::take_forced(|name| Self::candidates(device, problem).find(|plan| plan.name() == name))
        {
            return Some(plan);
        }
        RECENT.with_borrow_mut(|recent| {
            let slot = &mut recent[FxBuildHasher.hash_one((table.id, problem)) as usize % RECENT_PLANS];
            if !slot.as_ref().is_some_and(|(id, plan)| *id == table.id && plan.problem == *problem) {
                *slot = Self::best(device, table, problem).map(|plan| (table.id, plan));
            }
            slot.map(|(_, plan)| plan)
        })
    }

    fn best(device: &Capabilities, table: &Table, problem: &Problem) -> Option<Self> {
        let rates_on = |units| table.rates(problem.operation(), problem.dtype, problem.class(units));
        let rates = rates_on(device.multiprocessors);
        let (copy_rate, mut best) = (table.copy_rate(), None::<(f64, Self)>);
        // Split-K runs the plain form's kernel, so it is rejected with it.
        let is_sound = |plan: &Self| !rates.rejects(&plan.method.names[0]) && !rates.rejects(plan.name());
        for method in method::all() {
            let mut plain_rate = rates.of(&method.names[0]);
            // The tuner's large shapes have too many tiles for `Wave`, so it has no rate in their classes. It takes the
            // rate of the class that the problem would have on a device of twice the size, where two waves are one.
            if plain_rate.is_none() && method.family == Family::Wave {
                plain_rate = rates_on(2 * device.multiprocessors).of(&method.names[0]);
            }
            let Some(plain_rate) = plain_rate else { continue };
            for plan in Self::of_method(device, problem, method).filter(is_sound) {
                let rate = rates.of(plan.name()).unwrap_or(plain_rate);
                let time = plan.work(device) / rate + plan.overhead(device, copy_rate);
                best = best.filter(|(least, _)| *least <= time).or(Some((time, plan)));
            }
        }
        let unrated =
            || Self::candidates(device, problem).filter(is_sound).min_by_key(|plan| plan.method.rows.abs_diff(64));
        best.map(|(_, plan)| plan).or_else(unrated)
    }

    /// Every plan that gives the right result.
    pub fn candidates(device: &Capabilities, problem: &Problem) -> impl Iterator<Item = Self> {
        method::all().iter().flat_map(|method| Self::of_method(device, problem, method))
    }

    fn of_method(device: &Capabilities, problem: &Problem, method: &'static Method) -> impl Iterator<Item = Self> {
        let whole = method.reading(device, problem).map(|reading| Self {
            problem: *problem,
            method,
            reading,
            parts: 1,
            part_k: problem.sizes.k,
            steps: None,
        });
        let split = whole.and_then(|plan| plan.split(device));
        whole.into_iter().chain(split).filter_map(|plan| plan.within_limits(device))
    }

    /// The split-K form of this plan, if its tiles alone would leave half of the device idle.
    fn split(self, device: &Capabilities) -> Option<Self> {
        let Problem { sizes: Sizes { batches, k, .. }, purpose, .. } = self.problem;
        let step = if self.method.has_tensor_cores() { 128 } else { 32 };
        let parts = (device.multiprocessors * self.method.tiles_at_once() / self.blocks().max(1)).min(k / (2 * step));
        let can_split = matches!(purpose, Purpose::Sums | Purpose::Results)
            && self.method.family != Family::PingPong
            && (batches == 1 || self.method.family != Family::Tiled);
        (can_split && parts > 1).then(|| {
            let part_k = k.div_ceil(parts).next_multiple_of(step);
            Self { parts: k.div_ceil(part_k), part_k, ..self }
        })
    }

    fn within_limits(self, device: &Capabilities) -> Option<Self> {
        let (Problem { dtype, sizes, storage, purpose, .. }, method) = (self.problem, self.method);
        let Sizes { batches, m, n, k } = sizes;
        // This kernel cuts its own work to fit.
        if method.family == Family::Tiled {
            return tiled::suits(device, dtype, method.rows, Sizes { k: self.part_k, ..sizes }).then_some(self);
        }
        let suits = match method.family {
            Family::Thin => thin::suits(device, sizes, self.part_k),
            Family::Skinny => m <= 64,
            // This kernel reads B while the previous one still runs, so B cannot be that kernel's output.
            Family::Wave if self.copies_b() => false,
            Family::Wave if method.ways == 1 => self.waves(device) <= 2,
            // Split-K must leave some multiprocessors idle, because the next kernel can start early only on those.
            Family::Wave => self.blocks() <= device.multiprocessors * 7 / 8 && k >= 64 * method.ways,
            _ if dtype == DType::I8 => self.part_k <= MAX_INTEGER_DEPTH,
            _ if dtype == DType::E4M3 => method.columns <= 128 || self.part_k <= MAX_UNPROMOTED_DEPTH,
            _ => true,
        };
        let padded = |rows: usize, columns: usize| batches.saturating_mul(rows + 15).saturating_mul(columns + 15);
        let copies = |i: usize| if self.reading.packs[i] { padded([m, n][i], k) } else { 0 };
        let operands = storage[0].span.max(storage[1].span).max(copies(0)).max(copies(1)).saturating_mul(dtype.size());
        let sums = padded(m, n).saturating_mul(self.parts * dtype.size().max(4));
        let written = if matches!(purpose, Purpose::Maxima { .. }) { 0 } else { sums };
        // The kernels keep a row's stride in 32 bits.
        let fits = m.max(n).max(k).max(self.blocks()).max(copies(0).max(copies(1)) / 2) < MAX_INDEX
            && storage.iter().all(|storage| storage.pitch.saturating_mul(dtype.size()) < MAX_INDEX)
            && operands.max(written) <= device.max_binding_bytes;
        if !suits || !fits || k == 0 {
            return None;
        }
        let Some(max_flops) = device.max_launch_flops else { return Some(self) };
        let steps = bounds::tensor_core_steps(device, max_flops / self.slowness(), sizes, self.parts)?;
        let steps = (steps[0] < batches || steps[1] < m).then_some(steps);
        let can_cut = self.parts == 1 && !matches!(method.family, Family::Thin | Family::PingPong);
        (steps.is_none() || can_cut).then_some(Self { steps, ..self })
    }

    /// How much more an operation of this plan counts against a watchdog than one on tensor cores.
    pub(super) fn slowness(&self) -> u64 {
        let plain = Capabilities::TENSOR_CORE_SPEEDUP * Capabilities::flops_per_multiplication(self.problem.dtype) / 2;
        if self.method.has_tensor_cores() { 1 } else { plain }
    }

    pub fn name(&self) -> &'static str {
        &self.method.names[usize::from(self.parts > 1)]
    }

    /// Whether, in a search, its kernel also computes the norms of B's rows.
    pub fn computes_norms(&self) -> bool {
        self.method.computes_norms()
    }

    pub fn copies_b(&self) -> bool {
        self.reading.packs[1]
    }

    fn blocks(&self) -> usize {
        let (Sizes { batches, m, n, .. }, Method { rows, columns, cluster, ways, .. }) =
            (self.problem.sizes, self.method);
        let (m, n) = if self.method.family == Family::Thin { (m.min(n), m.max(n)) } else { (m, n) };
        let tiles = m.div_ceil(rows * cluster).saturating_mul(cluster * n.div_ceil(*columns));
        tiles.saturating_mul(batches * self.parts * ways)
    }

    fn waves(&self, device: &Capabilities) -> usize {
        self.blocks().div_ceil(device.multiprocessors)
    }

    /// The work of the busiest multiprocessor, in kFLOP. Divided by a table's GFLOP/s, it gives microseconds.
    pub fn work(&self, device: &Capabilities) -> f64 {
        let Method { family, rows, columns, ways, .. } = *self.method;
        // A lone block of the kernels that fetch little ahead takes as long as several.
        let least = if matches!(family, Family::Thin | Family::Tiled) { self.method.tiles_at_once() / 2 } else { 1 };
        let tiles = self.waves(device).max(least);
        // Starting and finishing a tile take about as long as this much of k.
        let ends = match family {
            Family::Wave => 192,
            _ if self.method.has_tensor_cores() => 128,
            _ => 16,
        };
        tiles as f64 * (2 * rows * columns) as f64 * (self.part_k / ways + ends) as f64 / 1e3
    }

    /// The microseconds of its launch, and of the passes before and after it. `copy_rate` is a multiprocessor's GB/s.
    pub fn overhead(&self, device: &Capabilities, copy_rate: f64) -> f64 {
        let (Problem { dtype, sizes, storage, purpose, kind }, method) = (self.problem, self.method);
        let [a, b, c] = [storage[0].len, storage[1].len, sizes.results()].map(|len| len as f64 * dtype.size() as f64);
        let sums = sizes.results() as f64 * dtype.size().max(4) as f64;
        let is_search = matches!(purpose, Purpose::Maxima { .. });
        let passes = [
            // The product's own launch moves no further bytes.
            (true, 0.0),
            // Nothing overlaps one wave of these blocks with the next, so a second costs as much as a launch.
            (method.family == Family::Wave && self.waves(device) > 1, 0.0),
            (self.reading.packs[0], 2.0 * a),
            (self.reading.packs[1], 2.0 * b),
            (self.parts > 1, self.parts as f64 * sums),
            (purpose == Purpose::Results && !self.is_fused(), sums + c),
            (kind == Some(Kind::Gate) && !self.gates(), 3.0 * sizes.results() as f64),
            (!is_search && self.parts == 1 && !sizes.n.is_multiple_of(method.run_length(dtype)), 2.0 * c),
            (purpose == Purpose::Maxima { needs_norms: true } && !method.computes_norms(), b),
        ];
        let time = |(_, bytes): &(bool, f64)| LAUNCH + bytes / (1e3 * copy_rate * device.multiprocessors as f64);
        let exchange = if method.ways > 1 { EXCHANGE } else { 0.0 };
        exchange + passes.iter().filter(|(is_needed, _)| *is_needed).map(time).sum::<f64>()
    }

    /// Whether the kernel applies the terms itself.
    pub(super) fn is_fused(&self) -> bool {
        self.method.has_tensor_cores() && self.parts == 1
    }

    /// Whether the kernel applies a gate too.
    pub(super) fn gates(&self) -> bool {
        self.method.has_gate() && self.parts == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::build::abi::Tier;

    fn capped(tier: Tier, kibibytes: usize) -> Capabilities {
        Capabilities { tier: Some(tier), shared_bytes: kibibytes << 10, ..Capabilities::h100() }
    }

    fn vulkan() -> Capabilities {
        Capabilities { tier: None, cooperative_matrices: true, shared_bytes: 48 << 10, ..Capabilities::h100() }
    }

    fn plan(device: &Capabilities, dtype: DType, [batches, m, n, k]: [usize; 4], purpose: Purpose) -> Option<Plan> {
        Plan::best(device, &Table::built_in(device), &Problem::dense(dtype, Sizes { batches, m, n, k }, purpose))
    }

    #[test]
    #[cfg(feature = "cuda")]
    fn each_device_multiplies_on_the_tensor_cores_that_it_has() {
        use {DType::*, Family::*};
        let wanted = [
            (Capabilities::h100(), [Some(Wgmma), Some(Wgmma), Some(PingPong), Some(Wgmma), Some(Wide)]),
            (capped(Tier::Sm80, 99), [Some(Mma), Some(Mma), Some(Mma), None, Some(Wide)]),
            (capped(Tier::Sm75, 64), [Some(Mma), Some(Tiled), Some(Mma), None, Some(Tiled)]),
            (capped(Tier::Sm50, 48), [Some(Tiled), Some(Tiled), None, None, Some(Tiled)]),
            (vulkan(), [Some(Cooperative), Some(Tiled), None, None, Some(Tiled)]),
        ];
        for (device, families) in wanted {
            let family = |dtype| plan(&device, dtype, [1, 4096, 4096, 4096], Purpose::Sums).map(|it| it.method.family);
            assert_eq!([F16, BF16, I8, E4M3, F64].map(family), families, "{:?}", device.tier);
        }
    }

    #[test]
    #[cfg(feature = "cuda")]
    fn every_device_with_tensor_cores_fuses_the_search_and_the_encoder() {
        for purpose in [Purpose::Deferred, Purpose::Maxima { needs_norms: true }] {
            let has_plan = |device: Capabilities| plan(&device, DType::F16, [1, 256, 1536, 384], purpose).is_some();
            let devices = [Capabilities::h100(), capped(Tier::Sm80, 99), capped(Tier::Sm75, 64), vulkan()];
            assert_eq!((devices.map(has_plan), has_plan(Capabilities::lavapipe())), ([true; 4], false));
        }
    }

    #[test]
    #[cfg(feature = "cuda")]
    fn an_encoders_batch_of_one_wave_has_its_own_kernel_on_hopper() {
        let method = |shape| plan(&Capabilities::h100(), DType::F16, shape, Purpose::Deferred).unwrap().method;
        let shapes = [[1, 128, 768, 3072], [1, 384, 2304, 768], [1, 1024, 3072, 768], [1, 32_768, 3072, 768]];
        let wanted = [(Family::Wave, true), (Family::Wave, false), (Family::Wave, false), (Family::PingPong, false)];
        assert_eq!(shapes.map(method).map(|method| (method.family, method.ways > 1)), wanted);
    }

    #[test]
    fn only_a_small_result_with_a_long_k_is_split() {
        let is_split = |shape| plan(&Capabilities::h100(), DType::F32, shape, Purpose::Sums).unwrap().parts > 1;
        assert_eq!([[1, 64, 64, 1 << 20], [1, 64, 64, 32], [1, 4096, 4096, 4096]].map(is_split), [true, false, false]);
    }

    #[test]
    fn a_rejected_candidate_is_never_chosen() {
        let sizes = Sizes { batches: 1, m: 64, n: 64, k: 1 << 20 };
        let (device, problem) = (&Capabilities::h100(), &Problem::dense(DType::F32, sizes, Purpose::Sums));
        let (operation, class) = (problem.operation().into(), problem.class(device.multiprocessors).into());
        let rates = vec![("tiled 16".into(), 1.0)];
        let (mut table, mut row) = (Table::default(), table::Row { operation, dtype: DType::F32, class, rates });
        // The rated method goes first, split and then whole, and after it each that has no rate.
        let mut chosen = Vec::new();
        loop {
            table.set(row.clone());
            let Some(plan) = Plan::best(device, &table, problem) else { break };
            assert!(!chosen.contains(&plan.name()) && !chosen.contains(&&*plan.method.names[0]), "{chosen:?}");
            chosen.push(plan.name());
            row.reject(plan.name());
        }
        assert!(chosen.len() > 2 && chosen[..2] == ["tiled 16 split", "tiled 16"], "{chosen:?}");
    }

    #[test]
    fn any_product_has_a_plan_whose_parts_cover_k() {
        let watched = Capabilities { max_launch_flops: Some(1 << 26), ..vulkan() };
        let devices = [Capabilities::h100(), capped(Tier::Sm75, 64), watched, Capabilities::lavapipe()];
        let mut rng = fastrand::Rng::with_seed(17);
        for (device, _) in devices.iter().cycle().zip(0..4000) {
            let shape = [10, 18, 18, 18].map(|bits| 1 << rng.u32(..bits)).map(|most| rng.usize(1..=most));
            let dtype = [DType::F16, DType::BF16, DType::F32, DType::F64, DType::U8, DType::C64][rng.usize(..6)];
            let problem = Problem::dense(
                dtype,
                Sizes { batches: shape[0], m: shape[1], n: shape[2], k: shape[3] },
                Purpose::Results,
            );
            assert!(Plan::best(device, &Table::default(), &problem).is_some(), "{problem:?}");
            for Plan { parts, part_k, .. } in Plan::candidates(device, &problem) {
                assert!((parts - 1) * part_k < shape[3] && shape[3] <= parts * part_k, "{problem:?}");
            }
        }
    }
}
