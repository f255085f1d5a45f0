//! Scores without tensor cores, by `cuda/ops/nearest/row_scores.cu`.

use super::{Metric, Part, flops_per_row};
use crate::backend::Grid;
use crate::error::Result;
use crate::ops::rows;
use crate::runtime::kernels::RowScores;
use crate::runtime::{Stream, Tensor};

/// The packets that a lane has in flight.
const UNROLL: usize = 4;

/// The threads that share a row of `len` elements, which they load `width` at a time.
pub fn lanes_for(len: usize, width: usize) -> usize {
    (len / width).div_ceil(UNROLL).next_power_of_two().min(32)
}

pub struct Scorer<'a> {
    pub stream: &'a Stream,
    /// Contiguous.
    pub queries: &'a Tensor,
    pub metric: Metric,
    /// The rows in a group.
    pub group: usize,
}

/// What the columns of a matrix of scores stand for.
pub enum Columns<'a> {
    /// The part's rows.
    Rows,
    /// Those rows' terms, whatever the query.
    Terms,
    /// The members of each query's groups, whose numbers go to the second tensor.
    Groups(&'a Tensor<u32>, &'a mut Tensor<u32>),
    /// As `Groups`, of single rows.
    Chosen(&'a Tensor<u32>, &'a mut Tensor<u32>),
}

impl Scorer<'_> {
    /// Each row's term. A row ranks by `dot * term` for the cosine, and otherwise by `dot + term`.
    pub fn terms(&self, part: &Part) -> Result<Tensor<f32>> {
        if let Some(kept) = &part.terms {
            return kept.unsqueeze(0);
        }
        let mut terms = self.stream.empty([1, part.data.shape()[0]])?;
        self.run(part, Columns::Terms, &mut terms).map(|()| terms)
    }

    /// Fills the contiguous `scores`, or those of them that are this part's.
    pub fn run(&self, part: &Part, columns: Columns<'_>, scores: &mut Tensor<f32>) -> Result<()> {
        let (stream, data, terms) = (self.stream, &part.data, matches!(columns, Columns::Terms));
        // The dot product's terms are only the mask.
        let len = if terms && self.metric == Metric::Dot { 0 } else { data.shape()[1] };
        let (width, total) = (rows::packet_width(&[self.queries, data]), scores.len());
        let lanes = lanes_for(len, width);
        let (no_mask, no_groups, mut no_ids) = (stream.empty([])?, stream.empty([])?, stream.empty([])?);
        let (groups, ids, group, first_group) = match columns {
            Columns::Groups(groups, ids) => (groups, ids, self.group as u32, part.first_group),
            Columns::Chosen(rows, ids) => (rows, ids, 1, part.first_row),
            _ => (&no_groups, &mut no_ids, 0, 0),
        };
        let flops = total.min(scores.shape()[0] * data.shape()[0]) as u64 * flops_per_row(data);
        let kernel = RowScores {
            queries: self.queries,
            data,
            live: part.live.as_ref().unwrap_or(&no_mask),
            groups,
            columns: scores.shape()[1] as u32,
            scores,
            ids,
            metric: self.metric as u32,
            terms: terms.into(),
            has_live: part.live.is_some().into(),
            group,
            first_group: first_group as u32,
            first_id: part.first_row as u32,
            lanes: lanes as u32,
            total: total as u32,
            rows: data.shape()[0] as u32,
            len: len as u32,
            query_stride: self.queries.shape()[1],
            data_stride: data.strides()[0],
            width,
        };
        // SAFETY: a row is read only if it is below `rows`, there is a query for each row of scores and
        // a group for each `group` columns, and one thread writes each score.
        unsafe { kernel.launch(stream, Grid::threads(total * lanes).flops(flops)) }
    }
}
