//! The autotuner, which checks and times each candidate kernel in each class of shape.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::classes;
use super::file::Tuning;
use super::table::{COPY, Row, force};
use super::trial::Trial;
use crate::build::abi::{DType, Tier};
use crate::error::{Error, Result};
use crate::ops;
use crate::ops::matmul::{Plan, Problem, method};
use crate::ops::sort::radix::PAIR_BLOCKS;
use crate::runtime::{BufferLocation, Engine, Graph, Stream, parallel};

/// The microseconds of one timing, which holds several runs if they are shorter.
const TIMING: f64 = 1500.0;
const MAX_RUNS: f64 = 40.0;
/// Candidates take turns this many times, so that a drifting clock favours none. Each one's median counts.
const ROUNDS: usize = 5;
/// A candidate that takes this many times the best one's time is timed only once.
const HOPELESS: f64 = 2.0;
/// Under Vulkan, a GPU that has idled takes about this long to reach its pace.
const WAKING: Duration = Duration::from_millis(100);
/// The most threads that check candidates at once. Each holds a result in device memory.
const MAX_THREADS: usize = 8;

type Progress<'a> = Box<dyn FnMut(&str, usize, usize) + Send + 'a>;

/// Times the planners' candidates on an engine's GPU, which should have no other work.
#[must_use]
pub struct Tuner<'a> {
    time_limit: Duration,
    progress: Progress<'a>,
}

impl<'a> Tuner<'a> {
    /// A tuner with a limit of five minutes.
    pub fn new() -> Self {
        Self { time_limit: Duration::from_secs(300), progress: Box::new(|_, _, _| {}) }
    }

    /// Stops after about this long. The commonest classes of shape come first, and the others keep the built-in rates.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Calls `report` after each class of shape, with its name, the classes done, and the classes in all.
    pub fn progress(self, report: impl FnMut(&str, usize, usize) + Send + 'a) -> Self {
        Self { progress: Box::new(report), ..self }
    }

    /// Blocks until every class is tuned or the time is up. Each candidate's result is checked against the host first.
    /// A class that does not fit the device's memory is passed over.
    pub fn run(mut self, engine: &Engine) -> Result<Tuning> {
        let (start, stream, mut tuning) = (Instant::now(), &engine.stream()?, Tuning::new(engine.info()));
        let (device, is_late) = (engine.capabilities(), || start.elapsed() >= self.time_limit);
        let mut classes = classes::all(device);
        // Only a batch of one has scales.
        classes.retain(|problems| !problems[0].dtype.is_quantized() || problems[0].sizes.batches == 1);
        classes.retain(|problems| Plan::candidates(device, &problems[0]).next().is_some());
        let pairs = (device.tier >= Some(Tier::Sm80)).then_some(Class::Pairs);
        let products = classes.iter().map(|problems| Class::Product(problems));
        let classes: Vec<_> = [Class::Copy].into_iter().chain(products).chain(pairs).collect();
        for (index, class) in classes.iter().enumerate().take_while(|(index, _)| *index == 0 || !is_late()) {
            let (operation, dtype, shape) = class.key(device.multiprocessors);
            let (name, mut wrong) = (format!("{operation} {dtype} {shape}"), Vec::new());
            let rates = match class {
                Class::Copy => time_copy(stream),
                Class::Pairs => time_pairs(stream, &mut wrong),
                Class::Product(problems) => {
                    time_products(stream, problems, tuning.table.copy_rate(), &mut wrong, is_late)
                }
            };
            let rounded = |(method, rate): (&str, f64)| (method.into(), format!("{rate:.2e}").parse().unwrap_or(rate));
            let is_cut_short = matches!(rates, Err(Error::Timeout));
            let rates = match rates {
                // A wrong result is recorded even if the class could not be timed.
                Err(Error::Timeout | Error::OutOfMemory(_)) => {
                    (!wrong.is_empty()).then(|| engine.table().rates(operation, dtype, shape).to_vec())
                }
                rates => Some(rates?.into_iter().map(rounded).collect()),
            };
            if let Some(rates) = rates {
                let mut row = Row { operation: operation.into(), dtype, class: shape.into(), rates };
                wrong.iter().for_each(|method| row.reject(method));
                tuning.table.set(row);
            }
            tuning.rejected.extend(BTreeSet::from_iter(wrong).iter().map(|method| format!("{method:?} in {name:?}")));
            if is_cut_short {
                break;
            }
            (self.progress)(&name, index + 1, classes.len());
        }
        engine.trim(BufferLocation::Device).map(|()| tuning)
    }
}

impl Default for Tuner<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Tuner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tuner").field("time_limit", &self.time_limit).finish_non_exhaustive()
    }
}

/// The name of every candidate of every planner. For this crate's own tests, and not part of the stable interface.
pub fn candidates() -> Vec<&'static str> {
    let products = method::all().iter().flat_map(|method| &method.names).map(String::as_str);
    products.chain(PAIR_BLOCKS.map(|(name, _)| name)).collect()
}

enum Class<'a> {
    Copy,
    Product(&'a [Problem]),
    Pairs,
}

impl Class<'_> {
    fn key(&self, multiprocessors: usize) -> (&'static str, DType, &'static str) {
        match self {
            Self::Copy => COPY,
            Self::Product(problems) => (problems[0].operation(), problems[0].dtype, problems[0].class(multiprocessors)),
            Self::Pairs => ("sort", DType::U32, "pairs"),
        }
    }
}

type Rates = Vec<(&'static str, f64)>;

/// Each rate is the geometric mean over the class's problems.
fn time_products(
    stream: &Stream,
    problems: &[Problem],
    copy_rate: f64,
    wrong: &mut Vec<&'static str>,
    is_late: impl Fn() -> bool + Sync,
) -> Result<Rates> {
    let (device, mut logarithms) = (stream.capabilities(), BTreeMap::<_, Vec<f64>>::new());
    for problem in problems {
        let (trial, plans) = (Trial::new(stream, *problem)?, Vec::from_iter(Plan::candidates(device, problem)));
        // A kernel is compiled at its first launch, which takes far longer than timing it.
        let (unchecked, failed) = (Mutex::new(plans.iter()), Mutex::new(&mut *wrong));
        parallel::run(std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS), || {
            let own = stream.engine().stream()?;
            for plan in std::iter::from_fn(|| unchecked.lock().next()).take_while(|_| !is_late()) {
                if !trial.is_right(&own, plan)? {
                    failed.lock().push(plan.name());
                }
            }
            Ok(())
        })?;
        let times = time_each(stream, &plans, |on, plan| trial.run(on, plan).map(drop), &is_late)?;
        for (plan, time) in plans.iter().zip(times) {
            let own_time = (time - plan.overhead(device, copy_rate)).max(time / 4.0);
            logarithms.entry(plan.name()).or_default().push((plan.work(device) / own_time).ln());
        }
    }
    Ok(logarithms.into_iter().map(|(name, all)| (name, (all.iter().sum::<f64>() / all.len() as f64).exp())).collect())
}

fn time_copy(stream: &Stream) -> Result<Rates> {
    let words = ops::uniform::<u32>(stream, [stream.capabilities().multiprocessors << 18], 1)?;
    let times = time_each(stream, &[()], |on, ()| on.copy(&words).map(drop), || false)?;
    Ok(vec![(COPY.0, (8 << 18) as f64 / times[0] / 1e3)])
}

fn time_pairs(stream: &Stream, wrong: &mut Vec<&'static str>) -> Result<Rates> {
    let keys = ops::uniform::<u32>(stream, [stream.capabilities().multiprocessors << 18], 1)?;
    let (names, values) = (PAIR_BLOCKS.map(|(name, _)| name), ops::map(stream, &keys, |key| key * 7)?);
    let sort = |on: &Stream, name| force(name, || ops::sort_pairs(on, &keys, &values, 0)).0;
    let mut wanted = stream.download(&keys).wait()?;
    wanted.sort_unstable();
    for name in names {
        let (sorted, moved) = sort(stream, name)?;
        let has_moved = stream.download(&moved).wait()?.into_iter().eq(wanted.iter().map(|key| key.wrapping_mul(7)));
        wrong.extend((!has_moved || stream.download(&sorted).wait()? != wanted).then_some(name));
    }
    let times = time_each(stream, &names, |on, name| sort(on, name).map(drop), || false)?;
    Ok(names.into_iter().zip(times).map(|(name, time)| (name, (8 << 18) as f64 / time / 1e3)).collect())
}

/// The microseconds that each candidate takes. They are replayed from graphs, so that launch overhead on the host does
/// not count.
fn time_each<C>(
    stream: &Stream,
    candidates: &[C],
    run: impl Fn(&Stream, &C) -> Result<()>,
    is_late: impl Fn() -> bool,
) -> Result<Vec<f64>> {
    let record = |candidate: &C, runs: f64| {
        let body = |on: &Stream| (0..runs as usize).try_for_each(|_| run(on, candidate));
        Graph::record(stream.engine(), |recording| body(recording.stream())).map(|(graph, ())| graph)
    };
    let time = |graph: &mut Graph| {
        if is_late() {
            return Err(Error::Timeout);
        }
        let (start, timer) = (Instant::now(), stream.capabilities().timestamps.then(|| stream.timer()).transpose()?);
        graph.replay(stream)?;
        let elapsed =
            timer.map_or_else(|| stream.fence().wait().map(|()| start.elapsed()), |timer| timer.stop().wait())?;
        Ok(elapsed.as_secs_f64().max(1e-7) * 1e6)
    };
    let (start, mut times) = (Instant::now(), Vec::new());
    for candidate in candidates {
        let mut graph = record(candidate, 1.0)?;
        time(&mut graph)?;
        while stream.capabilities().tier.is_none() && start.elapsed() < WAKING {
            time(&mut graph)?;
        }
        times.push(time(&mut graph)?);
    }
    let best = times.iter().copied().fold(f64::INFINITY, f64::min);
    let mut contenders = Vec::new();
    for (index, &first) in times.iter().enumerate().filter(|(_, first)| **first < HOPELESS * best + TIMING / MAX_RUNS) {
        let runs = (TIMING / first).clamp(1.0, MAX_RUNS).floor();
        contenders.push((index, runs, record(&candidates[index], runs)?, Vec::new()));
    }
    for _ in 0..ROUNDS {
        for (_, runs, graph, samples) in &mut contenders {
            samples.push(time(graph)? / *runs);
        }
    }
    for (index, _, _, mut samples) in contenders {
        samples.sort_by(f64::total_cmp);
        times[index] = samples[ROUNDS / 2];
    }
    Ok(times)
}
