//! Each family at sizes from tiny to ten times the usual, with awkward ones between. It marks cliffs.
//!
//! Only the time is looked at, so a point takes milliseconds.

use std::time::Instant;

use warpline::codec::{self, Codec};
use warpline::embed::Input;
use warpline::ops::{self, Search};
use warpline::{BufferLocation, Complex, Element, Error, Result, Stream, Tensor, f16, fft};

use crate::embed::{BERT_BASE, MINILM, random_embedder, random_ids};
use crate::harness::random;

const SECONDS_EACH: f64 = 0.015;
/// A point is a cliff if it takes this many times what a neighbour's time predicts.
const CLIFF: f64 = 1.7;
const LEN: usize = 1 << 28;
const LENS: [usize; 12] =
    [100, 4000, 5000, 65_537, 300_000, 1 << 20, 3_000_001, 1 << 24, 50_000_001, LEN, LEN + 1, 10 * LEN];
const WIDTHS: [usize; 19] = [
    8,
    31,
    32,
    100,
    128,
    384,
    1000,
    1023,
    1024,
    4096,
    4097,
    8192,
    10_000,
    16_384,
    32_768,
    50_257,
    65_536,
    1 << 18,
    1 << 22,
];
const COUNTS: [usize; 19] = [1, 2, 4, 8, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, 512, 1024, 1025, 2048, 2560];

struct Sweep {
    stream: Stream,
    /// Only families with one of these in their name run.
    filters: Vec<String>,
}

pub fn run(stream: Stream, filters: &str) -> Result<()> {
    let sweep = Sweep { stream, filters: filters.split(',').map(Into::into).collect() };
    arrays(&sweep)?;
    products(&sweep)?;
    searches(&sweep)?;
    transforms(&sweep)?;
    codecs(&sweep)?;
    embedding(&sweep)
}

impl Sweep {
    /// `work` says how the time should grow with the size, and `prepare` gives the step for a size.
    fn family<F, R>(
        &self,
        name: &str,
        sizes: &[usize],
        work: fn(f64) -> f64,
        mut prepare: impl FnMut(&Stream, usize) -> Result<F>,
    ) -> Result<()>
    where
        F: FnMut(&Stream) -> Result<R>,
    {
        if !self.filters.iter().any(|filter| name.contains(filter)) {
            return Ok(());
        }
        println!("{name}");
        let mut points = Vec::new();
        for &size in sizes {
            match prepare(&self.stream, size).and_then(|step| self.seconds(step)) {
                Ok(seconds) => points.push((size, seconds)),
                Err(error @ (Error::OutOfMemory(_) | Error::Unsupported(_))) => println!("{size:>12} refused: {error}"),
                Err(error) => return Err(error),
            }
        }
        for (i, &(size, seconds)) in points.iter().enumerate() {
            let predicted =
                |&(other, theirs): &(usize, f64)| theirs * (work(size as f64) / work(other as f64)).max(1.0);
            let excess = seconds
                / points[i.saturating_sub(1)..]
                    .iter()
                    .take(if i == 0 { 2 } else { 3 })
                    .map(predicted)
                    .fold(seconds, f64::min);
            println!(
                "{size:>12} {:>12.1} µs{}",
                seconds * 1e6,
                if excess > CLIFF { format!("  cliff of {excess:.1}") } else { String::new() }
            );
        }
        self.stream.engine().trim(BufferLocation::Device)
    }

    /// The best of three rounds, after one that compiles and allocates.
    fn seconds<R>(&self, mut step: impl FnMut(&Stream) -> Result<R>) -> Result<f64> {
        let mut round = |count: u32| {
            let start = Instant::now();
            (0..count).try_for_each(|_| step(&self.stream).map(drop))?;
            self.stream.fence().wait().map(|()| start.elapsed().as_secs_f64() / f64::from(count))
        };
        round(1)?;
        let count = (SECONDS_EACH / 3.0 / round(1)?) as u32 + 1;
        Ok(round(count)?.min(round(count)?).min(round(count)?))
    }

    /// A family with one input, whose shape follows from the size.
    fn unary<T: Element, R>(
        &self,
        name: &str,
        sizes: &[usize],
        shape: fn(usize) -> [usize; 2],
        step: impl Fn(&Stream, &Tensor<T>) -> Result<R>,
    ) -> Result<()> {
        let is_level = shape(sizes[0])[0] > 1;
        self.family(name, sizes, if is_level { |_| 1.0 } else { |len| len }, |stream, size| {
            let (x, step) = (random::<T>(stream, &shape(size))?, &step);
            Ok(move |stream: &Stream| step(stream, &x))
        })
    }
}

fn line(len: usize) -> [usize; 2] {
    [1, len]
}

fn rows(width: usize) -> [usize; 2] {
    [(1 << 26) / width, width]
}

fn arrays(sweep: &Sweep) -> Result<()> {
    sweep
        .unary::<f32, _>("map f32, by length", &LENS, line, |stream, x| ops::map(stream, x, |x| (x * x + x).relu()))?;
    sweep.unary::<f32, _>("sum f32, by length", &LENS, line, |stream, x| ops::sum(stream, x, None))?;
    sweep.unary::<f32, _>("prefix sum f32, by length", &LENS, line, |stream, x| ops::cumsum(stream, x, None))?;
    sweep.unary::<u32, _>("prefix sum u32, by length", &LENS, line, |stream, x| ops::cumsum(stream, x, None))?;
    sweep.unary::<f32, _>("sum of rows f32, by width", &WIDTHS, rows, |stream, x| ops::sum(stream, x, 1))?;
    sweep.unary::<f32, _>("sum of columns f32, by width", &WIDTHS, rows, |stream, x| ops::sum(stream, x, 0))?;
    sweep.unary::<f32, _>("transpose f32, by width", &WIDTHS, rows, ops::transpose)?;
    sweep.unary::<f16, _>("softmax f16, by width", &WIDTHS, rows, |stream, x| ops::softmax(stream, x, -1))?;
    sweep.family(
        "layer norm f16, by width",
        &WIDTHS,
        |_| 1.0,
        |stream, width| {
            let (x, affine) = (random::<f16>(stream, &rows(width))?, random::<f16>(stream, &[width])?);
            Ok(move |stream: &Stream| ops::layer_norm(stream, &x, &affine, &affine, 1e-5))
        },
    )
}

fn product<T: Element>(
    stream: &Stream,
    [m, n, k]: [usize; 3],
) -> Result<impl FnMut(&Stream) -> Result<Tensor<T>> + use<T>> {
    let (a, b) = (random::<T>(stream, &[m, k])?, random::<T>(stream, &[n, k])?.t());
    Ok(move |stream: &Stream| ops::matmul(stream, &a, &b))
}

fn products(sweep: &Sweep) -> Result<()> {
    let sides =
        [16, 64, 128, 256, 384, 512, 768, 1000, 1024, 1280, 1536, 2047, 2048, 2304, 3072, 4096, 4104, 6000, 8832];
    sweep.family(
        "matmul f16, by side",
        &sides,
        |side| side.powi(3),
        |stream, side| product::<f16>(stream, [side; 3]),
    )?;
    sweep.family(
        "matmul f32, by side",
        &sides,
        |side| side.powi(3),
        |stream, side| product::<f32>(stream, [side; 3]),
    )?;
    sweep.family("matmul f16 of 4096, by m", &COUNTS, |m| m, |stream, m| product::<f16>(stream, [m, 4096, 4096]))?;
    sweep.family("matmul f16 of 4096, by n", &COUNTS, |n| n, |stream, n| product::<f16>(stream, [4096, n, 4096]))?;
    sweep.family("matmul f32 of 4096, by m", &COUNTS, |m| m, |stream, m| product::<f32>(stream, [m, 4096, 4096]))?;
    sweep.family("matmul f16 of 256, by k", &WIDTHS[..18], |k| k, |stream, k| product::<f16>(stream, [256, 256, k]))
}

fn searches(sweep: &Sweep) -> Result<()> {
    sweep.unary::<f32, _>("sort f32, by length", &LENS, line, |stream, x| ops::sort(stream, x, -1))?;
    sweep.unary::<f32, _>("sort f32, by width", &WIDTHS, rows, |stream, x| ops::sort(stream, x, -1))?;
    sweep.unary::<f32, _>("top 8 f32, by length", &LENS, line, |stream, x| ops::top_k(stream, x, 8))?;
    sweep.unary::<f32, _>("top 8 f32, by width", &WIDTHS, rows, |stream, x| ops::top_k(stream, x, 8))?;
    sweep.family("top k f32, by k", &COUNTS, f64::sqrt, |stream, k| {
        let x = random::<f32>(stream, &rows(1 << 20))?;
        Ok(move |stream: &Stream| ops::top_k(stream, &x, k))
    })?;
    let nearest = |stream: &Stream, [count, rows, k]: [usize; 3]| {
        let (queries, data) = (random::<f16>(stream, &[count, 384])?, random::<f16>(stream, &[rows, 384])?);
        Ok(move |stream: &Stream| ops::nearest(stream, &queries, &[&data], Search::new(k)))
    };
    let sizes = [100, 1000, 10_000, 100_000, 1 << 20, 1_100_001, 10 << 20];
    sweep.family(
        "nearest, by queries",
        &COUNTS,
        |count| count,
        |stream, count| nearest(stream, [count, 1 << 20, 10]),
    )?;
    sweep.family("nearest, by k", &COUNTS[..16], |k| k, |stream, k| nearest(stream, [64, 1 << 20, k]))?;
    sweep.family("nearest to 1, by rows", &sizes, |rows| rows, |stream, rows| nearest(stream, [1, rows, 10]))?;
    sweep.family("nearest to 256, by rows", &sizes, |rows| rows, |stream, rows| nearest(stream, [256, rows, 10]))
}

fn transforms(sweep: &Sweep) -> Result<()> {
    let smooth = [
        2,
        8,
        16,
        60,
        100,
        400,
        512,
        2000,
        6000,
        10_000,
        16_384,
        20_000,
        32_768,
        44_100,
        1 << 18,
        1_000_000,
        1 << 22,
        1 << 25,
    ];
    sweep.unary::<Complex<f32>, _>("fft, by smooth length", &smooth, rows, |stream, x| fft::fft(stream, x, -1))?;
    sweep.unary::<f32, _>("rfft, by smooth length", &smooth, rows, |stream, x| fft::rfft(stream, x, -1))?;
    let primes = [17, 101, 1009, 4099, 8209, 65_537, 1_000_003];
    sweep.unary::<Complex<f32>, _>("fft, by prime length", &primes, rows, |stream, x| fft::fft(stream, x, -1))?;
    sweep.family(
        "fft 1024, by lines",
        &[1, 10, 100, 1000, 10_000, 65_536, 655_360],
        |lines| lines,
        |stream, lines| {
            let x = random::<f32>(stream, &[lines, 2048])?.reinterpret::<Complex<f32>>()?;
            Ok(move |stream: &Stream| fft::fft(stream, &x, -1))
        },
    )
}

fn codecs(sweep: &Sweep) -> Result<()> {
    // Words from a small vocabulary compress about as well as source code.
    let words = Vec::from_iter((0..300).map(|i| String::from_iter((0..2 + i % 13).map(|_| fastrand::lowercase()))));
    let text = Vec::from_iter((0..).flat_map(|_| words[fastrand::usize(..words.len())].bytes()).take(4 << 20));
    let plain = |stream: &Stream, len: usize| {
        let part = stream.upload(&text, [text.len()])?;
        ops::concatenate(stream, &vec![&part; len.div_ceil(text.len())], 0)?.slice(0, ..len)
    };
    let sizes = [1000, 1 << 16, 1 << 20, 10_000_000, 1 << 26, 300_000_000, 1 << 29, 10 << 29];
    for (name, codec) in [("gdeflate", Codec::GDeflate), ("lz4", Codec::Lz4)] {
        sweep.family(
            &format!("{name} compress, by bytes"),
            &sizes,
            |len| len,
            |stream, len| {
                let plain = plain(stream, len)?;
                Ok(move |stream: &Stream| codec::compress(stream, codec, &plain).wait())
            },
        )?;
        sweep.family(
            &format!("{name} decompress, by bytes"),
            &sizes,
            |len| len,
            |stream, len| {
                let (packed, mut back) =
                    (codec::compress(stream, codec, &plain(stream, len)?).wait()?, stream.empty::<u8>([len])?);
                Ok(move |stream: &Stream| {
                    codec::decompress(stream, codec, &packed.bytes, &packed.chunks, &mut back).wait()
                })
            },
        )?;
    }
    Ok(())
}

fn embedding(sweep: &Sweep) -> Result<()> {
    for (name, shape) in [("minilm", MINILM), ("bert-base", BERT_BASE)] {
        let mut loaded = None;
        let mut call = |stream: &Stream, count: usize, len: usize| {
            let embedder = loaded.take().map_or_else(|| random_embedder(stream, shape), Ok)?;
            let (embedder, input) =
                (loaded.insert(embedder).clone(), Input::tokens((0..count).map(|_| random_ids(len))));
            Ok(move |_: &Stream| embedder.embed(input.clone()).wait())
        };
        let counts = [1, 2, 3, 4, 5, 8, 9, 16, 32, 64, 65, 128, 129, 192, 256, 384, 512, 1024, 2048, 20_480];
        sweep.family(
            &format!("embed {name}, by texts of 16"),
            &counts,
            |count| count,
            |stream, count| call(stream, count, 16),
        )?;
        let lens = [4, 16, 32, 64, 65, 128, 256, 512];
        sweep.family(
            &format!("embed {name}, by length in 32768"),
            &lens,
            |_| 1.0,
            |stream, len| call(stream, 32_768 / len, len),
        )?;
    }
    Ok(())
}
