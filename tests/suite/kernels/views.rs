//! Views, and the copies that read them.

use fastrand::Rng;
use warpline::{Complex, Stream, f16};

use crate::support::array::{Array, assert_same_bits, awkward_shape, positions, read};
use crate::support::number::Number;
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    any_view_reads_back,
    more_axes_than_one_launch_walks,
    windows_broadcasts_and_reinterpretations_read_back,
    bad_views_are_refused,
    zeros_are_zero_in_recycled_memory,
    a_copy_crosses_a_binding_and_the_grid_limit,
];

fn any_view_reads_back(target: &Target) -> Outcome {
    fn run<T: Number>(stream: &Stream, rng: &mut Rng) -> Outcome {
        for _ in 0..40 {
            let shape = awkward_shape(rng, 5, 5000);
            let host = Array::<T>::random(rng, &shape);
            let view = host.upload_strided(rng, stream)?;
            assert_same_bits(&read(stream, &view)?, &host.values, &format!("{shape:?} by {:?}", view.strides()));
        }
        Ok(())
    }
    // One type of each width; storing a type needs no arithmetic on it.
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(1));
    [run::<u8>, run::<f16>, run::<f32>, run::<i64>, run::<Complex<f64>>].iter().try_for_each(|run| run(stream, rng))
}

fn more_axes_than_one_launch_walks(target: &Target) -> Outcome {
    let (stream, host) = (target.stream()?, Array::<u8>::random(&mut Rng::with_seed(2), &[2, 3, 2, 3, 2, 3, 2, 3, 2]));
    let reversed = host.upload(&stream)?.permute([8, 7, 6, 5, 4, 3, 2, 1, 0])?;
    let wanted: Vec<u8> =
        positions(reversed.shape(), reversed.strides(), 0).iter().map(|&at| host.values[at]).collect();
    assert_eq!(read(&stream, &reversed)?, wanted);
    Ok(())
}

fn windows_broadcasts_and_reinterpretations_read_back(target: &Target) -> Outcome {
    let stream = target.stream()?;
    let x = stream.upload(&[1_u8, 2, 3, 4, 5, 6, 7, 8], [8])?;
    assert_eq!(read(&stream, &x.windows(0, 3, 2)?)?, [1, 2, 3, 3, 4, 5, 5, 6, 7]);
    assert_eq!(read(&stream, &x.slice(0, 1..3)?.reshape([2, 1])?.broadcast([2, 2, 2])?)?, [2, 2, 3, 3, 2, 2, 3, 3]);
    assert_eq!(read(&stream, &x.slice(0, 4..)?.reinterpret::<u32>()?)?, [0x0807_0605]);
    assert_eq!(read(&stream, &x.slice(0, 5..6)?.reshape([])?)?, [6]);
    assert!(read(&stream, &stream.copy(&x.slice(0, 8..)?)?)?.is_empty());
    Ok(())
}

fn bad_views_are_refused(target: &Target) -> Outcome {
    let stream = target.stream()?;
    let x = stream.zeros::<u8>([2, 6])?;
    assert_fails!(x.slice(2, ..), InvalidInput, "axis 2");
    assert_fails!(x.slice(-1, ..7), InvalidInput, "out of range");
    assert_fails!(x.permute([0, 0]), InvalidInput);
    assert_fails!(x.reshape([5]), InvalidInput);
    assert_fails!(x.t().reshape([12]), InvalidInput, "needs a copy");
    assert_fails!(x.broadcast([3, 6]), InvalidInput);
    assert_fails!(x.broadcast([usize::MAX, 2, 6]), InvalidInput, "too many");
    assert_fails!(x.windows(1, 7, 1), InvalidInput);
    assert_fails!(x.reinterpret::<u32>(), InvalidInput);
    assert_fails!(x.as_untyped().typed::<f32>(), InvalidInput, "u8");
    assert_fails!(stream.upload(&[1, 2, 3], [2, 2]), InvalidInput, "3 elements");
    Ok(())
}

fn zeros_are_zero_in_recycled_memory(target: &Target) -> Outcome {
    let stream = target.stream()?;
    for len in [0, 1, 17, 4097, 100_001] {
        drop(stream.upload(&vec![7_u8; len], [len])?);
        assert_eq!(read(&stream, &stream.zeros::<u8>([len])?)?, vec![0; len]);
    }
    Ok(())
}

fn a_copy_crosses_a_binding_and_the_grid_limit(target: &Target) -> Outcome {
    let (stream, rows) = (target.stream()?, 140_000);
    let row = Array::<u8>::random(&mut Rng::with_seed(3), &[1001]);
    let tall = stream.copy(&row.upload(&stream)?.broadcast([rows, 1001])?)?;
    assert!(read(&stream, &tall)?.chunks(1001).all(|line| line == row.values));
    assert_eq!(read(&stream, &tall.slice(1, 1000..)?)?, vec![row.values[1000]; rows]);
    Ok(())
}
