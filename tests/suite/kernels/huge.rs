//! Tensors past 2^31 and 2^32 elements. They are made and judged on the device, and sampled by the host.

use warpline::{Stream, Tensor, f16, ops};

use super::random::threefry;
use crate::support::array::read;
use crate::support::number::Number;
use crate::support::{Outcome, Target, cases, skip_unless};

cases![arrays_cross_two_to_the_32_elements];

fn tail<T: Number>(stream: &Stream, x: &Tensor<T>, count: usize) -> Outcome<Vec<T>> {
    read(stream, &x.reshape([x.len()])?.slice(0, x.len() - count..)?)
}

fn arrays_cross_two_to_the_32_elements(target: &Target) -> Outcome {
    let limits = &target.open()?.info().capabilities;
    let is_roomy = limits.memory_bytes > Some(60 << 30) && limits.max_buffer_bytes > 20 << 30;
    skip_unless(is_roomy && target.tier.is_none(), "needs 60 GiB and buffers of 20; one tier stands for all")?;
    let stream = &target.builder().memory_cap(warpline::BufferLocation::Device, 30 << 30).build()?.stream()?;
    let (rows, columns) = (70_000, 62_000);
    let x = ops::uniform::<u8>(stream, [rows, columns], 5)?;
    let at = |row: usize, column: usize| threefry(5, (row * columns + column) as u64)[0] as u8;
    let last: Vec<u8> = (0..columns).map(|column| at(rows - 1, column)).collect();
    assert_eq!(tail(stream, &x, columns)?, last);

    assert_eq!(tail(stream, &ops::map(stream, &x, |x| x + 1)?, 1)?, [last[columns - 1].wrapping_add(1)]);
    assert!(
        tail(stream, &ops::transpose(stream, &x)?, rows)?.into_iter().eq((0..rows).map(|row| at(row, columns - 1)))
    );
    assert_eq!(read(stream, &ops::gather(stream, &x, 0, &stream.upload(&[rows as u32 - 1], [])?).wait()?)?, last);
    assert_eq!(tail(stream, &ops::cumsum(stream, &x, None)?, 1)?, read(stream, &ops::sum(stream, &x, None)?)?);
    assert_eq!(tail(stream, &ops::argmax(stream, &x, 1)?, 1)?, [last.iter().position(|&x| x == 255).unwrap() as u32]);
    let mut sorted = last.clone();
    sorted.sort_unstable();
    assert_eq!(tail(stream, &ops::sort(stream, &x, 1)?, columns)?, sorted);

    if limits.max_binding_bytes > 20 << 30 {
        // One row of more than 2^31 keys.
        let row = ops::sort(stream, &x.slice(0, ..36_000)?, None)?;
        let falls =
            ops::map(stream, (&row.slice(0, 1..)?, &row.slice(0, ..row.len() - 1)?), |(b, a)| b.lt(a).cast::<u8>())?;
        assert_eq!(read(stream, &ops::max(stream, &falls, None)?)?, [0]);
        assert_eq!(
            read(stream, &ops::sum(stream, &row, None)?)?,
            read(stream, &ops::sum(stream, &x.slice(0, ..36_000)?, None)?)?
        );
    }
    drop(x);

    let ones = ops::full(stream, [(1 << 31) + 5], 1_u32)?;
    assert_eq!(tail(stream, &ops::cumsum(stream, &ones, 0)?, 1)?, [(1 << 31) + 5]);
    drop(ones);
    let (a, b) = (ops::full(stream, [rows, 8], f16::ONE)?, ops::full(stream, [8, 65_536], f16::ONE)?);
    let product = ops::matmul(stream, &a, &b)?;
    assert_eq!(
        [tail(stream, &product, 1)?, read(stream, &ops::min(stream, &product, None)?)?],
        [[f16::from_f32(8.0)]; 2]
    );
    assert_eq!(tail(stream, &ops::softmax(stream, &product, 1)?, 1)?, [f16::from_f32(1.0 / 65_536.0)]);
    Ok(())
}
