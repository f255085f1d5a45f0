//! Attention and rotary positions.

use fastrand::Rng;
use warpline::nn::{Attention, Frequencies, Heads, Mask, Packed, Rotary};
use warpline::{Backend, DType, Graph, Stream, bf16, f16};

use super::{assert_close, reals};
use crate::support::array::{Array, read};
use crate::support::number::{Number, for_types};
use crate::support::{Outcome, Target, assert_fails, cases, skip_unless};

cases![
    each_head_size_and_mask_matches_the_host,
    halves_match_without_cooperative_matrices,
    random_windows_match_the_host,
    a_long_sequence_matches_the_host,
    a_large_batch_matches_the_host,
    a_neighbour_that_overflows_changes_nothing,
    a_watchdog_cuts_attention,
    rotary_positions_match_the_host,
    a_graph_holds_them,
    bad_arguments_are_named,
];

#[derive(Clone, Debug)]
struct Case {
    lengths: Vec<usize>,
    heads: usize,
    key_values: usize,
    size: usize,
    mask: Mask,
}

impl Case {
    fn layout(&self) -> Heads {
        Heads::new(self.heads, self.size).key_values(self.key_values)
    }

    fn width(&self) -> usize {
        (self.heads + 2 * self.key_values) * self.size
    }

    /// Queries are large enough that a few keys have most of the weight, and values are off-centre.
    fn random<T: Number>(&self, rng: &mut Rng) -> Array<T> {
        let mut qkv = Array::<T>::random(rng, &[self.lengths.iter().sum(), self.width()]);
        for (at, value) in qkv.values.iter_mut().enumerate() {
            let head = at % self.width() / self.size;
            let (scale, shift) = if head < self.heads { (8.0, 0.0) } else { (1.0, 0.25) };
            *value = T::nearest_to(value.real() * scale + shift);
        }
        qkv
    }

    /// The results of one query, which is at `place` in the sequence of `len` that starts at row `start`.
    fn attend(&self, qkv: &[f64], [start, len, place]: [usize; 3]) -> Vec<f64> {
        let part = |token: usize, head: usize| &qkv[(start + token) * self.width() + head * self.size..][..self.size];
        let seen = match self.mask {
            Mask::Causal => 0..place + 1,
            Mask::Window { before, after } => place.saturating_sub(before)..len.min((place + 1).saturating_add(after)),
            _ => 0..len,
        };
        let one_head = |head: usize| {
            let key_head = self.heads + head / (self.heads / self.key_values);
            let dot = |key| part(place, head).iter().zip(part(key, key_head)).map(|(a, b)| a * b).sum::<f64>();
            let weights = Vec::from_iter(seen.clone().map(|key| (dot(key) / (self.size as f64).sqrt()).exp()));
            let column = |i: usize| {
                let values = seen.clone().map(|key| part(key, key_head + self.key_values)[i]);
                values.zip(&weights).map(|(value, weight)| value * weight).sum::<f64>() / weights.iter().sum::<f64>()
            };
            Vec::from_iter((0..self.size).map(column))
        };
        (0..self.heads).flat_map(one_head).collect()
    }

    /// Checks every `step`th query, and the last of each sequence.
    fn check<T: Number>(&self, stream: &Stream, rng: &mut Rng, step: usize) -> Outcome {
        let (qkv, packed) = (self.random::<T>(rng), Packed::new(stream, &self.lengths)?);
        let y =
            Attention::new(self.layout()).mask(self.mask).run(stream, &packed, &qkv.upload_strided(rng, stream)?)?;
        assert_eq!(y.shape(), [packed.tokens(), self.heads * self.size]);
        let (got, values, mut start) = (read(stream, &y)?, reals(&qkv.values), 0);
        for &len in &self.lengths {
            for place in (0..len).step_by(step).chain(len.checked_sub(1)) {
                let row = &got[(start + place) * y.shape()[1]..][..y.shape()[1]];
                assert_close(row, &self.attend(&values, [start, len, place]), 4.0, &format!("query {place}, {self:?}"));
            }
            start += len;
        }
        Ok(())
    }
}

const WINDOW: Mask = Mask::Window { before: 40, after: 7 };

fn each_mask<T: Number>(stream: &Stream, rng: &mut Rng, sizes: &[usize]) -> Outcome {
    for &size in sizes {
        for (mask, key_values) in [(Mask::Full, 4), (Mask::Causal, 2), (WINDOW, 1)] {
            Case { lengths: vec![1, 65, 0, 17, 131], heads: 4, key_values, size, mask }.check::<T>(stream, rng, 3)?;
        }
    }
    Ok(())
}

fn each_head_size_and_mask_matches_the_host(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(180));
    for_types!(stream, each_mask(stream, rng, &[32, 64, 128, 256, 20, 80]), f16, bf16, f32);
    Ok(())
}

/// With too little shared memory for them, a GPU that has cooperative matrices runs the shaders of one that has none.
fn halves_match_without_cooperative_matrices(target: &Target) -> Outcome {
    let info = target.open()?.info();
    skip_unless(info.backend == Backend::Wgpu && !info.software, "it is about a GPU's shaders")?;
    let stream = &target.open_with(|builder| builder.max_shared_memory(16 << 10))?.stream()?;
    for_types!(stream, each_mask(stream, &mut Rng::with_seed(181), &[32, 64, 128]), f16, bf16);
    Ok(())
}

fn random_windows_match_the_host(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(182));
    for _ in 0..24 {
        let [before, after] = [(); 2].map(|()| [0, 1, 15, 16, 63, 64, 65, usize::MAX][rng.usize(..8)]);
        let (key_values, lengths) = (rng.usize(1..3), (0..rng.usize(..4)).map(|_| rng.usize(..200)).collect());
        let (heads, size) = (key_values * rng.usize(1..4), [32, 128][usize::from(rng.u8(..4) == 0)]);
        Case { lengths, heads, key_values, size, mask: Mask::Window { before, after } }.check::<f16>(stream, rng, 1)?;
    }
    Ok(())
}

/// On a software adapter, only the window has the full length.
fn a_long_sequence_matches_the_host(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(183));
    let is_software = stream.engine().info().software;
    let case = Case { lengths: vec![3, 32_768], heads: 1, key_values: 1, size: 32, mask: WINDOW };
    case.check::<f16>(stream, rng, 997)?;
    for (mask, size) in [(Mask::Causal, 128), (Mask::Full, 64)] {
        let case =
            if is_software { Case { lengths: vec![2048], ..case.clone() } } else { Case { size, ..case.clone() } };
        Case { mask, ..case }.check::<f16>(stream, rng, 997)?;
    }
    Ok(())
}

/// Blocks take several tiles together, and on Hopper several tasks in turn. Sequences end anywhere in a tile.
fn a_large_batch_matches_the_host(target: &Target) -> Outcome {
    fn check<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        let windows = [Mask::Window { before: 64, after: 64 }, Mask::Window { before: 400, after: 0 }];
        for size in [32, 64, 128, 256] {
            for (count, mask) in
                [(3, Mask::Full), (3, windows[0]), (12, Mask::Causal), (12, windows[1]), (12, windows[0])]
            {
                let length = |i: usize| [rng.usize(1..130), 64 * rng.usize(9..13), rng.usize(600..800)][i % 3];
                Case { lengths: (0..count).map(length).collect(), heads: 10, key_values: 2, size, mask }
                    .check::<T>(stream, rng, 131)?;
            }
        }
        Ok(())
    }
    let stream = &target.stream()?;
    skip_unless(!stream.engine().info().software, "it is too large for a software adapter")?;
    for_types!(stream, check(stream, &mut Rng::with_seed(192)), f16, bf16);
    Ok(())
}

/// A weight of zero would not cancel a NaN.
fn a_neighbour_that_overflows_changes_nothing(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(193));
    for (size, len) in [(32, 5), (32, 710), (64, 170), (128, 131), (256, 110)] {
        let case = Case { lengths: vec![3, len, 90], heads: 1, key_values: 1, size, mask: Mask::Full };
        let (mut qkv, packed) = (case.random::<f16>(rng), Packed::new(stream, &case.lengths)?);
        let middle = |qkv: &Array<f16>| {
            let y = Attention::new(case.layout()).run(stream, &packed, &qkv.upload(stream)?)?;
            read(stream, &y.slice(0, 3..3 + len)?)
        };
        let wanted = middle(&qkv)?;
        qkv.values[..3 * case.width()].fill(f16::NAN);
        qkv.values[(3 + len) * case.width()..].fill(f16::NAN);
        assert_eq!(middle(&qkv)?, wanted, "{case:?}");
    }
    Ok(())
}

fn a_watchdog_cuts_attention(target: &Target) -> Outcome {
    let stream = &target.open_with(|builder| builder.max_launch_flops(1 << 20))?.stream()?;
    let case = Case { lengths: vec![200, 9, 150], heads: 2, key_values: 1, size: 32, mask: Mask::Causal };
    case.check::<f16>(stream, &mut Rng::with_seed(184), 1)
}

fn rotary_positions_match_the_host(target: &Target) -> Outcome {
    fn check<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        for (size, turned, has_norm) in [(8, 8, true), (64, 24, false), (256, 256, true), (128, 80, true)] {
            let case = Case { lengths: vec![5, 0, 37], heads: 3, key_values: 1, size, mask: Mask::Full };
            let (qkv, scales) = (case.random::<T>(rng), [(); 2].map(|()| Array::<T>::random(rng, &[turned])));
            let mut rotary = Rotary::new(stream, &Frequencies::new(turned, 100.0).linear(2.0).amplitude(1.5), 37)?;
            if has_norm {
                rotary = rotary.normalizing(stream, [&scales[0].upload(stream)?, &scales[1].upload(stream)?], 0.01)?;
            }
            let mut got = qkv.upload(stream)?;
            rotary.run(stream, &Packed::new(stream, &case.lengths)?, &case.layout(), &mut got)?;

            let mut wanted = reals(&qkv.values);
            for (row, position) in wanted.chunks_mut(case.width()).zip(case.lengths.iter().flat_map(|&len| 0..len)) {
                for (index, head) in row.chunks_mut(size).take(4).enumerate() {
                    let root = (head[..turned].iter().map(|x| x * x).sum::<f64>() / turned as f64 + 0.01).sqrt();
                    let scales = reals(&scales[usize::from(index == 3)].values);
                    head.iter_mut().zip(scales).filter(|_| has_norm).for_each(|(x, scale)| *x *= scale / root);
                    for i in 0..turned / 2 {
                        let angle = position as f64 / 2.0 / 100_f64.powf(2.0 * i as f64 / turned as f64);
                        let pair = warpline::Complex::new(head[i], head[i + turned / 2]);
                        let pair = pair * warpline::Complex::from_polar(1.5, angle);
                        (head[i], head[i + turned / 2]) = (pair.re, pair.im);
                    }
                }
            }
            assert_close(&read(stream, &got)?, &wanted, 1.0, &format!("{turned} of {size}"));
        }
        Ok(())
    }
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(185));
    for_types!(stream, check(stream, rng), f16, bf16, f32);
    Ok(())
}

fn a_graph_holds_them(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(186));
    let case = Case { lengths: vec![70, 4], heads: 2, key_values: 1, size: 24, mask: Mask::Causal };
    let (packed, rotary) = (Packed::new(stream, &case.lengths)?, Rotary::new(stream, &Frequencies::new(24, 1e4), 70)?);
    let run = |stream: &Stream, qkv: &warpline::Tensor<f16>| {
        let mut qkv = stream.copy(qkv)?;
        rotary.run(stream, &packed, &case.layout(), &mut qkv)?;
        Attention::new(case.layout()).mask(case.mask).run(stream, &packed, &qkv)
    };
    let (mut graph, (input, output)) = Graph::record(stream.engine(), |recording| {
        let (input, qkv) = recording.input([74, case.width()])?;
        Ok((input, recording.output(&run(recording.stream(), &qkv)?)?))
    })?;
    for qkv in [(); 2].map(|()| case.random::<f16>(rng)) {
        graph.write(stream, input, &qkv.values)?;
        graph.replay(stream)?;
        assert_eq!(read(stream, &graph.output(stream, output)?)?, read(stream, &run(stream, &qkv.upload(stream)?)?)?);
    }
    Ok(())
}

fn bad_arguments_are_named(target: &Target) -> Outcome {
    let stream = &target.stream()?;
    let (packed, heads, mut qkv) = (&Packed::new(stream, &[2, 3])?, Heads::new(1, 32), stream.zeros::<f32>([5, 96])?);
    let attend = |heads, qkv: &warpline::Tensor| Attention::new(heads).run(stream, packed, qkv);
    let zeros = |dtype, shape: &[usize]| stream.zeros_of(dtype, shape);
    assert_fails!(attend(heads.clone(), &zeros(DType::F32, &[6, 96])?), InvalidInput, "5 tokens");
    assert_fails!(attend(heads.clone(), &zeros(DType::F32, &[5, 64])?), InvalidInput, "rows of 96");
    assert_fails!(attend(heads.clone(), &zeros(DType::F32, &[])?), InvalidInput, "5 tokens");
    assert_fails!(attend(heads.clone(), &zeros(DType::I32, &[5, 96])?), Unsupported, "i32");
    for bad in [Heads::new(3, 32).key_values(2), Heads::new(0, 32), Heads::new(2, 32).key_values(0), Heads::new(1, 0)] {
        assert_fails!(attend(bad, qkv.as_untyped()), InvalidInput, "key heads");
    }
    assert_fails!(attend(Heads::new(1, 512), qkv.as_untyped()), Unsupported, "256");
    assert_fails!(attend(Heads::new(usize::MAX, 32), qkv.as_untyped()), InvalidInput, "rows of");
    assert_fails!(Attention::new(heads.clone()).scale(-1.0).run(stream, packed, &qkv), InvalidInput, "scale");
    assert_fails!(Packed::new(stream, &[usize::MAX, 2]), InvalidInput, "too many");

    let rotary = |dimensions, base, positions| Rotary::new(stream, &Frequencies::new(dimensions, base), positions);
    assert_fails!(rotary(12, 1e4, 8), InvalidInput, "multiple of 8");
    assert_fails!(rotary(32, 0.0, 8), InvalidInput, "finite");
    assert_fails!(rotary(32, 1e4, usize::MAX), InvalidInput, "2^20");
    assert_fails!(rotary(32, 1e4, 2)?.run(stream, packed, &heads, &mut qkv), InvalidInput, "3 tokens");
    assert_fails!(rotary(64, 1e4, 8)?.run(stream, packed, &heads, &mut qkv), InvalidInput, "64 elements");
    assert_fails!(rotary(32, 1e4, 8)?.run(stream, packed, &heads, &mut qkv.clone()), InvalidInput);
    Ok(())
}
