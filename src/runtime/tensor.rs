//! Tensors and their views.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use super::allocation::Allocation;
use super::element::{Element, Untyped};
use super::layout::{Layout, element_count};
use crate::build::abi::DType;
use crate::error::{Error, Result, require};

/// An array on the device: a shape and strides over a shared allocation.
///
/// Clones and views share the memory, and cost no device work. A tensor may be used on any stream
/// of its engine, and dropped while work still uses it. `Tensor` with no type argument knows its
/// element type only at run time.
#[repr(transparent)]
pub struct Tensor<T = Untyped> {
    pub(crate) core: Core,
    element: PhantomData<fn() -> T>,
}

#[derive(Clone)]
pub struct Core {
    pub(super) allocation: Arc<Allocation>,
    pub layout: Layout,
    pub dtype: DType,
}

impl<T> Tensor<T> {
    /// `T` is `Untyped`, or the type that `dtype` names.
    pub(super) fn new(allocation: Allocation, layout: Layout, dtype: DType) -> Self {
        Self { core: Core { allocation: Arc::new(allocation), layout, dtype }, element: PhantomData }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.core.layout.shape
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[usize] {
        &self.core.layout.strides
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.core.dtype
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.core.layout.len()
    }

    /// Whether some axis has length zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.core.layout.is_contiguous()
    }

    /// Swaps the last two axes. A tensor with fewer is unchanged.
    #[must_use]
    pub fn t(&self) -> Self {
        let mut layout = self.core.layout.clone();
        if let Some(axis) = layout.rank().checked_sub(2) {
            layout.shape.swap(axis, axis + 1);
            layout.strides.swap(axis, axis + 1);
        }
        self.view(layout)
    }

    /// Reorders the axes: axis `i` of the view is axis `axes[i]` of this tensor.
    pub fn permute(&self, axes: impl AsRef<[usize]>) -> Result<Self> {
        let (axes, rank) = (axes.as_ref(), self.shape().len());
        require!(
            axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis)),
            "{axes:?} is not an order of {rank} axes"
        );
        Ok(self.view(self.core.layout.select(axes.iter().copied())))
    }

    /// Keeps `range` of one axis. A negative `axis` counts from the end.
    pub fn slice(&self, axis: isize, range: impl RangeBounds<usize>) -> Result<Self> {
        let mut layout = self.core.layout.clone();
        let axis = layout.axis(axis)?;
        let len = layout.shape[axis];
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => len,
        };
        require!(start <= end && end <= len, "{start}..{end} is out of range for an axis of length {len}");
        layout.offset += start * layout.strides[axis];
        layout.shape[axis] = end - start;
        Ok(self.view(layout))
    }

    /// Keeps the first and then every `step`th element of one axis. After [`slice`](Self::slice), it is NumPy's
    /// `start:stop:step`.
    ///
    /// ```
    /// # let stream = warpline::Engine::builder().build()?.stream()?;
    /// let x = stream.upload(&[0, 1, 2, 3, 4], [5])?;
    /// assert_eq!(stream.download(&x.slice(0, 1..)?.step_by(0, 2)?).wait()?, [1, 3]);
    /// # Ok::<(), warpline::Error>(())
    /// ```
    pub fn step_by(&self, axis: isize, step: usize) -> Result<Self> {
        let mut layout = self.core.layout.clone();
        let axis = layout.axis(axis)?;
        require!(step > 0, "a step is at least 1; `ops::flip` reverses an axis");
        layout.strides[axis] *= step.min(layout.shape[axis].max(1));
        layout.shape[axis] = layout.shape[axis].div_ceil(step);
        Ok(self.view(layout))
    }

    /// Adds an axis of length one, which is axis number `axis` of the result.
    ///
    /// ```
    /// # let stream = warpline::Engine::builder().build()?.stream()?;
    /// assert_eq!(stream.zeros::<f32>([2, 3])?.unsqueeze(-1)?.shape(), [2, 3, 1]);
    /// # Ok::<(), warpline::Error>(())
    /// ```
    #[doc(alias = "expand_dims", alias = "newaxis")]
    pub fn unsqueeze(&self, axis: isize) -> Result<Self> {
        let mut layout = self.core.layout.clone();
        let place = if axis < 0 { (layout.rank() + 1).checked_add_signed(axis) } else { Some(axis as usize) };
        let Some(place) = place.filter(|&place| place <= layout.rank()) else {
            return Err(Error::InvalidInput(format!("shape {:?} has no place for a new axis {axis}", self.shape())));
        };
        layout.shape.insert(place, 1);
        layout.strides.insert(place, 1);
        Ok(self.view(layout))
    }

    /// The same elements in another shape. Fails where that would need a copy; call
    /// [`Stream::copy`](crate::Stream::copy) first.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        require!(element_count(shape)? == self.len(), "cannot reshape {:?} to {shape:?}", self.shape());
        let needs_copy = || {
            Error::InvalidInput(format!("reshaping this view of shape {:?} to {shape:?} needs a copy", self.shape()))
        };
        Ok(self.view(self.core.layout.reshape(shape).ok_or_else(needs_copy)?))
    }

    /// Repeats the elements to fill `shape`, by NumPy's rules.
    pub fn broadcast(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(self.view(self.core.layout.broadcast(shape.as_ref())?))
    }

    /// Windows of `size` elements along `axis`, one every `step`, which may overlap. `axis` then
    /// counts the windows, and a new last axis runs within each.
    pub fn windows(&self, axis: isize, size: usize, step: usize) -> Result<Self> {
        let mut layout = self.core.layout.clone();
        let axis = layout.axis(axis)?;
        let (len, stride) = (layout.shape[axis], layout.strides[axis]);
        require!(step > 0 && size <= len, "cannot take windows of {size}, every {step}, from an axis of length {len}");
        (layout.shape[axis], layout.strides[axis]) = ((len - size) / step + 1, stride * step.min(len));
        layout.shape.push(size);
        layout.strides.push(stride);
        element_count(&layout.shape)?;
        Ok(self.view(layout))
    }

    /// The same bytes as elements of `U`. If the sizes differ, the last axis must be contiguous,
    /// and its length changes. The view must be aligned for `U`.
    pub fn reinterpret<U: Element>(&self) -> Result<Tensor<U>> {
        let mut layout = self.core.layout.clone();
        let (from, to) = (self.dtype().size(), size_of::<U>());
        if from != to {
            let misfit = || {
                Error::InvalidInput(format!(
                    "this view of {} with shape {:?} cannot be read as {}",
                    self.dtype(),
                    self.shape(),
                    U::DTYPE
                ))
            };
            // Offsets count from the start of the memory, which only a borrowed tensor can have at an odd address.
            require!(
                self.core.allocation.buffer().misalignment().is_multiple_of(to),
                "the borrowed memory is not aligned for {}",
                U::DTYPE
            );
            let last = layout
                .rank()
                .checked_sub(1)
                .filter(|&last| layout.strides[last] == 1 || layout.shape[last] <= 1)
                .ok_or_else(misfit)?;
            let rescale =
                |count: usize| (count * from).is_multiple_of(to).then_some(count * from / to).ok_or_else(misfit);
            for (stride, _) in layout.strides[..last].iter_mut().zip(self.shape()).filter(|(_, len)| **len > 1) {
                *stride = rescale(*stride)?;
            }
            (layout.shape[last], layout.strides[last], layout.offset) =
                (rescale(layout.shape[last])?, 1, rescale(layout.offset)?);
            element_count(&layout.shape)?;
        }
        Ok(Tensor {
            core: Core { allocation: self.core.allocation.clone(), layout, dtype: U::DTYPE },
            element: PhantomData,
        })
    }

    /// Forgets the element type until run time.
    pub fn into_untyped(self) -> Tensor {
        self.cast()
    }

    /// This tensor, with its element type known only at run time.
    pub fn as_untyped(&self) -> &Tensor {
        // SAFETY: every `Tensor<_>` is a transparent wrapper of `Core`, and any may be untyped.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }

    /// `U` is `Untyped`, or the type that the tensor holds.
    pub(crate) fn cast<U>(self) -> Tensor<U> {
        Tensor { core: self.core, element: PhantomData }
    }

    #[cfg(feature = "index")]
    pub(crate) fn engine(&self) -> &super::Engine {
        &self.core.allocation.engine
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.core.layout
    }

    pub(crate) fn bytes(&self) -> usize {
        self.len() * self.dtype().size()
    }

    /// How many elements the allocation starts past a multiple of 16 bytes. Only borrowed memory can.
    pub(crate) fn misalignment(&self) -> usize {
        self.core.allocation.buffer().misalignment() / self.dtype().size()
    }

    /// How many elements the view starts past some multiple of 16 bytes.
    pub(crate) fn offset_from_alignment(&self) -> usize {
        self.misalignment() + self.layout().offset
    }

    /// Whether the last axis is contiguous, and each row of it starts on a multiple of 16 bytes.
    pub(crate) fn has_aligned_rows(&self) -> bool {
        let is_aligned = |elements: usize| (elements * self.dtype().size()).is_multiple_of(16);
        let mut axes = self.shape().iter().zip(self.strides()).rev();
        axes.next().is_none_or(|(&len, &stride)| len <= 1 || stride == 1)
            && axes.all(|(&len, &stride)| len <= 1 || is_aligned(stride))
            && is_aligned(self.offset_from_alignment())
    }

    /// `U` is as for `cast`.
    pub(crate) fn cast_mut<U>(&mut self) -> &mut Tensor<U> {
        // SAFETY: every `Tensor<_>` is a transparent wrapper of `Core`.
        unsafe { &mut *std::ptr::from_mut(self).cast() }
    }

    pub(crate) fn check_writable(&mut self) -> Result<()> {
        super::arg::check_writable(&self.core).map_err(|why| Error::InvalidInput(format!("the tensor {why}")))
    }

    /// Another view of the allocation, within which `layout` stays.
    pub(crate) fn view(&self, mut layout: Layout) -> Self {
        if layout.len() == 0 {
            layout.offset = 0;
        }
        Self {
            core: Core { allocation: self.core.allocation.clone(), layout, dtype: self.dtype() },
            element: PhantomData,
        }
    }

    /// Everything from its first element to its last, as one row, for a kernel that is told the strides.
    pub(crate) fn spanned(&self) -> Self {
        self.view(Layout::new(&[self.layout().span()], &[1], self.layout().offset))
    }

    /// Lends this handle under another layout. Unlike a view, it can be written through.
    pub(crate) fn with_layout<R>(&mut self, layout: Layout, body: impl FnOnce(&mut Self) -> R) -> R {
        let whole = std::mem::replace(&mut self.core.layout, layout);
        let result = body(self);
        self.core.layout = whole;
        result
    }
}

impl Tensor {
    /// As `view`, where `layout` counts elements of `dtype`.
    pub(crate) fn view_as(&self, dtype: DType, layout: Layout) -> Self {
        let mut view = self.view(layout);
        view.core.dtype = dtype;
        view
    }

    /// As `with_layout`, where `layout` counts elements of `dtype`.
    pub(crate) fn with_view_as<R>(&mut self, dtype: DType, layout: Layout, body: impl FnOnce(&mut Self) -> R) -> R {
        let own = std::mem::replace(&mut self.core.dtype, dtype);
        let result = self.with_layout(layout, body);
        self.core.dtype = own;
        result
    }

    /// Names the element type, or fails if the tensor holds another.
    pub fn typed<T: Element>(&self) -> Result<Tensor<T>> {
        require!(self.dtype() == T::DTYPE, "the tensor holds {}, not {}", self.dtype(), T::DTYPE);
        Ok(self.clone().cast())
    }
}

impl<T> Clone for Tensor<T> {
    fn clone(&self) -> Self {
        Self { core: self.core.clone(), element: PhantomData }
    }
}

impl<T> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor<{}>{:?}", self.dtype(), self.shape())
    }
}
