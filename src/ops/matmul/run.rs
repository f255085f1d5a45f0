//! Carries out a plan: the copies before the product, its launches, and the passes after it.

use super::launch::{Launch, Scoring};
use super::method::Family;
use super::operands::{copy_with_pitch, stored};
use super::plan::Plan;
use super::problem::Sizes;
use super::terms::{Norm, Terms};
use super::{gate, thin, tiled};
use crate::build::abi::DType;
use crate::error::Result;
use crate::ops::{accumulator, reduce};
use crate::runtime::{Stream, Tensor, split};

impl Plan {
    /// The contiguous `[batches, m, n]` of `dtype`, which is the operands' or their accumulator's. With scales it may
    /// be any half type too. A gate halves n.
    pub fn results(&self, stream: &Stream, [a, b]: [&Tensor; 2], terms: &Terms<'_>, dtype: DType) -> Result<Tensor> {
        let Sizes { batches, m, n, .. } = self.problem.sizes;
        let wide = accumulator(a.dtype());
        if let Some(activation) = terms.activation.filter(|_| terms.has_gate && !self.gates()) {
            let both = self.results(stream, [a, b], &Terms { activation: None, has_gate: false, ..*terms }, dtype)?;
            return gate::apply(stream, &both, gate::RUN, activation);
        }
        let n = n >> u32::from(terms.has_gate);
        if !terms.is_empty() && !self.is_fused() {
            return terms.apply(stream, &self.results(stream, [a, b], &Terms::default(), wide)?, dtype);
        }
        let (pitch, c_type) =
            (n.next_multiple_of(self.method.run_length(wide)), if self.parts > 1 { wide } else { dtype });
        let mut c = stream.output(c_type, &[batches * self.parts, m, pitch])?;
        match self.method.family {
            Family::Thin => thin::run(stream, self, [a, b], &mut c),
            Family::Tiled => tiled::run(stream, self, [a, b], &mut c),
            _ => {
                let is_readable = |residual: &&Tensor| pitch == n && residual.has_aligned_rows();
                let copied = terms
                    .residual
                    .filter(|it| !is_readable(it))
                    .map(|it| copy_with_pitch(stream, it, pitch))
                    .transpose()?;
                let terms = Terms { residual: copied.as_ref().or(terms.residual), ..*terms };
                self.in_launches(stream, [a, b], &terms, None, &mut c, None)
            }
        }?;
        match (self.parts, pitch == n) {
            (1, true) => Ok(c),
            (1, false) => stream.copy(&c.slice(2, ..n)?),
            (parts, _) => reduce::total(stream, &c.reshape([batches, parts, m, pitch])?.slice(3, ..n)?, 1, dtype),
        }
    }

    /// Runs a product with a deferred norm and a residual. It returns the result and its moments, which are the rows'
    /// sums and sums of squares, for the next norm. n is a multiple of 8.
    #[cfg_attr(not(feature = "embed"), allow(dead_code))]
    pub fn close(&self, stream: &Stream, [a, b]: [&Tensor; 2], terms: &Terms<'_>) -> Result<(Tensor, Tensor<f32>)> {
        let Sizes { m, n, .. } = self.problem.sizes;
        let planes = n.div_ceil(if self.method.family == Family::PingPong { self.method.columns } else { 64 });
        let mut c = stream.output(a.dtype(), &[1, m, n])?;
        let mut moments = stream.empty([planes, m.next_multiple_of(Norm::ROWS), 2])?;
        self.in_launches(stream, [a, b], terms, None, &mut c, Some(&mut moments)).map(|()| (c, moments))
    }

    /// Fills `[1, m, groups]` with the best score in each group of columns, after their scales and `f32` bias.
    pub fn maxima(
        &self,
        stream: &Stream,
        operands: [&Tensor; 2],
        terms: &Terms<'_>,
        scoring: Scoring,
        maxima: &mut Tensor,
    ) -> Result<()> {
        self.in_launches(stream, operands, terms, Some(scoring), maxima, None)
    }

    fn in_launches(
        &self,
        stream: &Stream,
        operands: [&Tensor; 2],
        terms: &Terms<'_>,
        scoring: Option<Scoring>,
        c: &mut Tensor,
        mut moments: Option<&mut Tensor<f32>>,
    ) -> Result<()> {
        let read = |i: usize| stored(stream, operands[i], self.reading.transposed[i], self.reading.packs[i]);
        let (a, b, sizes) = (&read(0)?, &read(1)?, self.problem.sizes);
        let Some(steps) = self.steps else {
            return Launch { plan: self, sizes, a, b, terms, scoring }.run(stream, c, moments);
        };
        for piece in split::in_steps(&[[0..sizes.batches, 0..sizes.m].into_iter().collect()], steps)? {
            let (batches, rows) = (&piece[0], &piece[1]);
            let batches_of = |x: &Tensor| if x.shape()[0] > 1 { x.slice(0, batches.clone()) } else { Ok(x.clone()) };
            let (a, b) =
                (&batches_of(a)?.slice(1 + isize::from(self.reading.transposed[0]), rows.clone())?, &batches_of(b)?);
            let residual = terms.residual.map(|residual| residual.view(residual.layout().window(&piece)));
            let row_scales = terms.row_scales.map(|scales| scales.slice(0, rows.clone())).transpose()?;
            let earlier = terms.norm.and_then(|norm| norm.moments).map(|it| it.slice(1, rows.clone())).transpose()?;
            let norm = terms.norm.map(|norm| Norm { moments: earlier.as_ref(), ..norm });
            let terms = &Terms { residual: residual.as_ref(), row_scales: row_scales.as_ref(), norm, ..*terms };
            let sizes = Sizes { batches: batches.len(), m: rows.len(), ..sizes };
            let launch = Launch { plan: self, sizes, a, b, terms, scoring };
            c.with_layout(c.layout().window(&piece), |c| match moments.as_deref_mut() {
                Some(all) => all.with_layout(all.layout().window([&(0..all.shape()[0]), rows]), |own| {
                    launch.run(stream, c, Some(own))
                }),
                None => launch.run(stream, c, None),
            })?;
        }
        Ok(())
    }
}
