//! Shapes and strides: where a view's elements lie in its allocation.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::build::abi::DType;
use crate::error::{Error, Result, require};

const INLINE_AXES: usize = 4;

pub type Dims = SmallVec<[usize; INLINE_AXES]>;
pub type Layouts = SmallVec<[Layout; 3]>;

/// Offset and strides count elements.
#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    pub shape: Dims,
    pub strides: Dims,
    pub offset: usize,
}

// A `SmallVec`'s own clone goes element by element, and layouts are cloned for every launch.
impl Clone for Layout {
    fn clone(&self) -> Self {
        Self::new(&self.shape, &self.strides, self.offset)
    }
}

/// As `Dims::from_slice`, whose call to `memcpy` costs more than copying so few values.
#[inline]
fn dims(values: &[usize]) -> Dims {
    match values.len() {
        len @ ..=INLINE_AXES => {
            Dims::from_buf_and_len(std::array::from_fn(|axis| values.get(axis).copied().unwrap_or(0)), len)
        }
        _ => Dims::from_slice(values),
    }
}

/// The elements in `shape`. The bound leaves room to count them in bytes, and to round that up.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    let nonzero = shape.iter().try_fold(1_usize, |count, &len| count.checked_mul(len.max(1)));
    require!(nonzero.is_some_and(|count| count <= usize::MAX >> 6), "shape {shape:?} has too many elements");
    Ok(shape.iter().product())
}

/// The shape to which NumPy would broadcast both.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Option<Dims> {
    if a.is_empty() || a == b {
        return Some(Dims::from_slice(b));
    }
    let rank = a.len().max(b.len());
    let len = |shape: &[usize], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(1, |axis| shape[axis]);
    let merge = |axis| match (len(a, axis), len(b, axis)) {
        (1, other) | (other, 1) => Some(other),
        (first, second) => (first == second).then_some(first),
    };
    (0..rank).map(merge).collect()
}

/// `values` from the last to the first, then `padding`: the order in which kernels walk axes.
pub fn innermost_first<const N: usize>(values: &[usize], padding: usize) -> [usize; N] {
    std::array::from_fn(|axis| values.iter().rev().nth(axis).copied().unwrap_or(padding))
}

/// Elements from the first to the last that `shape` and `strides` reach, both included.
pub fn span(shape: &[usize], strides: &[usize]) -> usize {
    shape.iter().zip(strides).try_fold(1, |span, (len, stride)| Some(span + len.checked_sub(1)? * stride)).unwrap_or(0)
}

/// Drops axes of length one, and merges neighbours that all the same-shaped `layouts` step through
/// evenly. The order of the elements is kept.
pub fn collapse_all(layouts: &[Layout]) -> Layouts {
    let start = |layout: &Layout| Layout { shape: Dims::new(), strides: Dims::new(), offset: layout.offset };
    let mut merged: Layouts = layouts.iter().map(start).collect();
    for (axis, &len) in layouts[0].shape.iter().enumerate().filter(|(_, len)| **len != 1) {
        let continues = merged
            .iter()
            .zip(layouts)
            .all(|(merged, layout)| merged.strides.last() == Some(&(layout.strides[axis] * len)));
        for (merged, layout) in merged.iter_mut().zip(layouts) {
            let outer = if continues { merged.strides.pop().and(merged.shape.pop()) } else { None };
            merged.shape.push(outer.unwrap_or(1) * len);
            merged.strides.push(layout.strides[axis]);
        }
    }
    merged
}

/// Joins neighbours along the last axis into the widest elements that every view's alignment allows,
/// and gives a type of that width. Each view comes with its tensor's `misalignment`.
pub fn widen(dtype: DType, views: &mut [(&mut Layout, usize)]) -> DType {
    let allows =
        |factor: usize, (layout, misalignment): &(&mut Layout, usize)| match (&layout.shape[..], &layout.strides[..]) {
            ([.., len], [outer @ .., 1]) => {
                outer.iter().chain([len, &layout.offset, misalignment]).all(|step| step % factor == 0)
            }
            _ => false,
        };
    let mut wider =
        [DType::C64, DType::I64, DType::U32, DType::F16].into_iter().filter(|wide| wide.size() > dtype.size());
    let wide = wider.find(|wide| views.iter().all(|view| allows(wide.size() / dtype.size(), view)));
    let Some(wide) = wide else { return dtype };
    for (layout, _) in views {
        let (factor, last) = (wide.size() / dtype.size(), layout.rank() - 1);
        let Layout { shape, strides, offset } = &mut **layout;
        strides[..last].iter_mut().chain([&mut shape[last], offset]).for_each(|count| *count /= factor);
    }
    wide
}

impl Layout {
    /// The axes from the longest stride to the shortest.
    pub fn memory_order(&self) -> Dims {
        let mut axes: Dims = (0..self.rank()).collect();
        axes.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis]));
        axes
    }

    pub fn collapsed(&self) -> Self {
        collapse_all(std::slice::from_ref(self)).remove(0)
    }

    #[inline]
    pub fn new(shape: &[usize], strides: &[usize], offset: usize) -> Self {
        Self { shape: dims(shape), strides: dims(strides), offset }
    }

    /// Row-major, for a shape that `element_count` has accepted.
    #[inline]
    pub fn contiguous(shape: &[usize]) -> Self {
        let (mut strides, mut step) = (dims(shape), 1);
        for (stride, len) in strides.iter_mut().zip(shape).rev() {
            *stride = step;
            step *= len.max(&1);
        }
        Self { shape: dims(shape), strides, offset: 0 }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn span(&self) -> usize {
        span(&self.shape, &self.strides)
    }

    pub fn is_contiguous(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        let dense = axes.try_fold(1, |step, (&len, &stride)| (len == 1 || stride == step).then_some(step * len));
        dense.is_some() || self.len() == 0
    }

    /// Whether two indices may name one element. It errs towards yes.
    pub fn may_overlap(&self) -> bool {
        if self.is_contiguous() {
            return false;
        }
        let mut axes: SmallVec<[_; 4]> = self.strides.iter().zip(&self.shape).filter(|(_, len)| **len > 1).collect();
        axes.sort_unstable();
        let reach = axes
            .into_iter()
            .try_fold(1, |reach, (&stride, len)| (stride >= reach).then_some(reach + stride * (len - 1)));
        reach.is_none()
    }

    /// The index of `axis`, which counts from the end when negative.
    pub fn axis(&self, axis: isize) -> Result<usize> {
        let index = if axis < 0 { self.rank().checked_add_signed(axis) } else { Some(axis as usize) };
        index
            .filter(|&index| index < self.rank())
            .ok_or_else(|| Error::InvalidInput(format!("axis {axis} is out of range for shape {:?}", self.shape)))
    }

    /// The given axes alone, in the given order.
    pub fn select(&self, axes: impl IntoIterator<Item = usize>) -> Self {
        let (shape, strides) = axes.into_iter().map(|axis| (self.shape[axis], self.strides[axis])).unzip();
        Self { shape, strides, offset: self.offset }
    }

    /// With `axis` and the next as one, if strides can say that.
    pub fn merge(&self, axis: usize) -> Option<Self> {
        let mut shape = self.shape.clone();
        shape[axis] *= shape.remove(axis + 1);
        self.reshape(&shape)
    }

    /// Narrowed to one range of each axis. The ranges are in bounds.
    pub fn window<'a>(&self, ranges: impl IntoIterator<Item = &'a Range<usize>>) -> Self {
        let mut window = self.clone();
        for (axis, range) in ranges.into_iter().enumerate() {
            window.offset += range.start * self.strides[axis];
            window.shape[axis] = range.len();
        }
        window
    }

    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        if self.shape[..] == *shape {
            return Ok(self.clone());
        }
        element_count(shape)?;
        require!(
            broadcast_shapes(&self.shape, shape).is_some_and(|both| both[..] == *shape),
            "cannot broadcast shape {:?} to {shape:?}",
            self.shape
        );
        let mut strides: Dims = smallvec![0; shape.len() - self.rank()];
        strides.extend(self.shape.iter().zip(&self.strides).map(|(&len, &stride)| if len == 1 { 0 } else { stride }));
        Ok(Self::new(shape, &strides, self.offset))
    }

    /// The same elements, in the same order, in `shape`; `None` if no strides can do that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut reshaped = Self { offset: self.offset, ..Self::contiguous(shape) };
        if self.len() == 0 {
            return Some(reshaped);
        }
        let runs = self.collapsed();
        let mut runs = runs.shape.iter().copied().zip(runs.strides.iter().copied()).rev();
        let (mut left, mut step) = (1, 1);
        for (&len, stride) in shape.iter().zip(&mut reshaped.strides).rev() {
            if left == 1 && len != 1 {
                (left, step) = runs.next()?;
            }
            if !left.is_multiple_of(len) {
                return None;
            }
            *stride = step;
            (left, step) = (left / len, step * len);
        }
        Some(reshaped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(layout: &Layout) -> Vec<usize> {
        let step = |all: Vec<usize>, (len, stride): (&usize, &usize)| {
            all.iter().flat_map(|base| (0..*len).map(move |i| base + i * stride)).collect()
        };
        layout.shape.iter().zip(&layout.strides).fold(vec![layout.offset], step)
    }

    #[test]
    fn collapse_and_reshape_keep_the_elements_in_order() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut reshaped = 0;
        for _ in 0..2000 {
            let shape: Dims = (0..rng.usize(0..5)).map(|_| rng.usize(1..5)).collect();
            let mut layout = Layout::contiguous(&shape);
            layout.strides.iter_mut().filter(|_| rng.u8(..4) == 0).for_each(|stride| *stride *= 2 * (*stride % 2));
            let expected = offsets(&layout);
            assert_eq!(offsets(&layout.collapsed()), expected);
            assert_eq!(layout.span(), expected.iter().max().unwrap() + 1);
            assert_eq!(layout.is_contiguous(), expected.iter().copied().eq(0..expected.len()));
            let distinct: std::collections::HashSet<_> = expected.iter().collect();
            assert!(layout.may_overlap() || distinct.len() == expected.len());

            let mut other = shape.clone();
            rng.shuffle(&mut other);
            match layout.reshape(&other) {
                Some(view) => {
                    assert_eq!(offsets(&view), expected);
                    reshaped += 1;
                }
                None => assert!(!layout.is_contiguous()),
            }
        }
        assert!(reshaped > 1000);
    }
}
