//! Runs a workload under criterion, and records its median.

use std::fs::{File, OpenOptions};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use serde_json::json;
use warpline::{Element, Engine, Result, Stream, Tensor, ops};

/// `benches/peers` keep the same three, because a GPU's clock depends on how long it has been busy.
const SAMPLES: usize = 10;
const WARM_UP: Duration = Duration::from_millis(100);
const MEASUREMENT: Duration = Duration::from_millis(300);
/// After it has idled, as it does while the host checks a result, a GPU under Vulkan runs several times
/// slower for a part of this.
const WAKING: Duration = Duration::from_secs(1);
/// The iterations in a trace, which follow those that are measured.
const TRACED: u64 = 3;

/// What one iteration does, which sets the unit of the result.
#[derive(Clone, Copy)]
pub enum Amount {
    Bytes(usize),
    Flops(usize),
    Keys(usize),
    /// A count, and the name of its rate.
    Items(usize, &'static str),
    Latency,
}

pub struct Suite {
    criterion: Criterion,
    pub stream: Stream,
    /// How many times each size is halved, to fit a small device.
    pub shrink: u32,
    /// Whether only the workloads that have a target run.
    pub is_brief: bool,
}

impl Suite {
    pub fn new() -> Result<Self> {
        let criterion = Criterion::default().sample_size(SAMPLES).warm_up_time(WARM_UP).measurement_time(MEASUREMENT);
        let criterion = criterion.nresamples(2000).configure_from_args();
        let shrink =
            std::env::var("WARPLINE_BENCH_SHRINK").map_or(0, |text| text.parse().expect("WARPLINE_BENCH_SHRINK"));
        let is_brief = std::env::var_os("WARPLINE_BENCH_BRIEF").is_some();
        Ok(Self { criterion, stream: Engine::builder().build()?.stream()?.named("bench"), shrink, is_brief })
    }

    /// Times a workload by the device's clock. `prepare` runs only if the workload is selected; it
    /// makes the inputs, checks a result, and gives the step to repeat.
    pub fn on_device<F, R>(
        &mut self,
        name: &str,
        amount: Amount,
        prepare: impl FnOnce(&Stream) -> Result<F>,
    ) -> Result<()>
    where
        F: FnMut(&Stream) -> Result<R>,
    {
        self.timed(name, amount, |stream| {
            let mut step = prepare(stream)?;
            Ok(move |stream: &Stream, count| {
                // The device is busy from before the clock starts.
                step(stream)?;
                let timer = stream.timer()?;
                (0..count).try_for_each(|_| step(stream).map(drop))?;
                timer.stop().wait()
            })
        })
    }

    /// For a job that takes too long to repeat. `job` does its own timing.
    pub fn once(&mut self, name: &str, amount: Amount, job: impl FnOnce(&Stream) -> Result<Duration>) -> Result<()> {
        self.timed(name, amount, |stream| {
            let elapsed = job(stream)?;
            Ok(move |_: &Stream, count| {
                // Criterion counts its iterations by the host's clock.
                std::thread::sleep(MEASUREMENT / SAMPLES as u32);
                Ok(elapsed * count as u32)
            })
        })
    }

    /// As `on_device`, but what `prepare` gives does its own timing of a number of iterations.
    pub fn timed<F>(&mut self, name: &str, amount: Amount, prepare: impl FnOnce(&Stream) -> Result<F>) -> Result<()>
    where
        F: FnMut(&Stream, u64) -> Result<Duration>,
    {
        let (stream, info) = (&self.stream, self.stream.engine().info());
        let tier = info.capabilities.tier.map(|tier| tier.to_string());
        let (mut prepare, mut time, mut samples) = (Some(prepare), None, Vec::new());
        let must_wake = tier.is_none() && !info.software && !self.is_brief;
        // Criterion keeps a baseline for each group, and reads only the first 64 bytes of its name.
        let size = if self.shrink > 0 { format!(" 1 in {}", 1 << self.shrink) } else { String::new() };
        let mut group = self.criterion.benchmark_group(format!(
            "{}{}{size} {}",
            info.backend,
            tier.unwrap_or_default(),
            info.device
        ));
        group.sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
            let time = time.get_or_insert_with(|| {
                let (mut time, start) = (prepare.take().unwrap()(stream).expect(name), Instant::now());
                while must_wake && start.elapsed() < WAKING {
                    time(stream, 1).expect(name);
                }
                time
            });
            bencher.iter_custom(|count| {
                let elapsed = time(stream, count).expect(name);
                samples.push(elapsed.as_secs_f64() / count as f64);
                elapsed
            });
        });
        group.finish();
        if let (Some(mut time), Some(folder)) = (time, std::env::var_os("WARPLINE_BENCH_TRACES")) {
            stream.engine().start_profile()?;
            time(stream, TRACED)?;
            let (profile, path) = (
                stream.engine().finish_profile().wait()?,
                Path::new(&folder).join(format!("{} {name}.json", info.backend)),
            );
            File::create(path)
                .and_then(|file| profile.write_trace(BufWriter::new(file)))
                .expect("WARPLINE_BENCH_TRACES");
        }

        if let Some(first) = samples.len().checked_sub(SAMPLES) {
            let measured = &mut samples[first..];
            measured.sort_by(f64::total_cmp);
            let (unit, amount) = match amount {
                Amount::Bytes(bytes) => ("GB/s", Some(bytes as f64 / 1e9)),
                Amount::Flops(flops) => ("TFLOP/s", Some(flops as f64 / 1e12)),
                Amount::Keys(keys) => ("Gkeys/s", Some(keys as f64 / 1e9)),
                Amount::Items(count, unit) => (unit, Some(count as f64)),
                Amount::Latency => ("µs", None),
            };
            let median = measured[SAMPLES / 2];
            record(stream, name, unit, amount, median, (measured[SAMPLES * 3 / 4] - measured[SAMPLES / 4]) / median);
        }
        stream.engine().trim(warpline::BufferLocation::Device)
    }
}

/// Adds a row. Its figure is `amount` over `cost`, which is seconds or compressed bytes. `noise` is the
/// range of the middle half of the samples, as a share of their median.
pub fn record(stream: &Stream, name: &str, unit: &str, amount: Option<f64>, cost: f64, noise: f64) {
    let (Some(path), info) = (std::env::var_os("WARPLINE_BENCH_OUT"), stream.engine().info()) else { return };
    let row = json!({
        "workload": name, "backend": info.backend.to_string(), "device": info.device,
        "tier": info.capabilities.tier.map(|tier| tier.to_string()), "cost": cost, "unit": unit, "amount": amount, "noise": noise,
    });
    let mut file = OpenOptions::new().create(true).append(true).open(path).expect("WARPLINE_BENCH_OUT");
    writeln!(file, "{row}").expect("WARPLINE_BENCH_OUT");
}

/// Uniform values within 1 of zero. They are made on the device, which is a hundred times quicker.
pub fn random<T: Element>(stream: &Stream, shape: &[usize]) -> Result<Tensor<T>> {
    ops::map(stream, &ops::uniform::<f32>(stream, shape, fastrand::u64(..))?, |x| (x * 2 - 1).cast())
}

/// One row of a matrix, for the host to check.
pub fn row<T: Element + Into<f64>>(stream: &Stream, matrix: &Tensor<T>, row: usize) -> Result<Vec<f64>> {
    Ok(stream.download(&matrix.slice(0, row..=row)?).wait()?.into_iter().map(Into::into).collect())
}

/// The first and last of `count`, and some at random.
pub fn sample(count: usize) -> impl Iterator<Item = usize> {
    [0, count - 1].into_iter().chain(std::iter::repeat_with(move || fastrand::usize(..count)).take(6))
}

#[track_caller]
pub fn assert_close(got: &[f64], wanted: impl IntoIterator<Item = f64>, tolerance: f64) {
    let wanted: Vec<f64> = wanted.into_iter().collect();
    assert!(got.len() == wanted.len() && got.iter().zip(wanted).all(|(a, b)| (a - b).abs() <= tolerance));
}
