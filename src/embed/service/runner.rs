//! Runs batches on one device. A small batch is padded to the size of a recorded graph (a CUDA graph), and replays it.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::call::{Call, Want};
use super::delivery::{self, Outputs, Piece, Tallies};
use super::precedence::Precedence;
use crate::build::abi::DType;
use crate::embed::network::batch::extents;
use crate::embed::network::{Batch, Network};
use crate::embed::sequences::Sequences;
use crate::error::Result;
use crate::nn::attention::LONG_SEQUENCE;
use crate::nn::packed::Capacity;
use crate::runtime::{Graph, GraphInput, GraphOutput, Pending, Stream};

const SMALLEST_GRAPH: usize = 16;
/// Past this many tokens for each multiprocessor, or this many multiplications in a layer, the device takes longer than
/// the launches, and a graph would only add its padding.
const GRAPH_TOKENS_EACH: usize = 40;
const GRAPH_WORK_EACH: usize = 150_000_000;
/// The least mean lengths of the batches that graphs take. Long texts use other attention kernels, so they have their
/// own graphs.
const LONG_MEAN: usize = 256;
const SHORT_MEAN: usize = 8;
/// Urgent calls are mostly queries, and each graph holds its scratch.
const LARGEST_URGENT_GRAPH: usize = 128;

pub struct Runner {
    stream: Stream,
    network: Arc<Network>,
    pub batch_tokens: usize,
    /// Where a bulk runner's batches yield to urgent ones. An urgent runner has none.
    precedence: Option<Arc<Precedence>>,
    tallies: Tallies,
    /// Smallest first. Of two with one size, the graph for long texts comes first.
    graphs: Vec<Recorded>,
    /// The types and row counts of the tensors that a small batch has filled alone, whose kernels are compiled.
    filled: FxHashSet<(DType, usize)>,
}

struct Recorded {
    capacity: Capacity,
    graph: Graph,
    ports: (GraphInput<u32>, GraphOutput<f32>),
}

impl Runner {
    /// A bulk runner compiles the kernels for batches of every size up to `batch_tokens`.
    pub fn new(
        stream: Stream,
        network: Arc<Network>,
        batch_tokens: usize,
        precedence: Option<Arc<Precedence>>,
        tallies: Tallies,
    ) -> Result<Self> {
        let largest = if precedence.is_some() { batch_tokens } else { batch_tokens.min(LARGEST_URGENT_GRAPH) };
        let each = GRAPH_TOKENS_EACH.min(GRAPH_WORK_EACH / network.layer_weights);
        let largest_graph = (each * stream.capabilities().multiprocessors).max(SMALLEST_GRAPH);
        // Padding adds a quarter at most, once a batch is large enough for that to show.
        let next = |&tokens: &usize| match tokens {
            _ if tokens < 128 || tokens > largest_graph => Some(2 * tokens),
            _ => Some(tokens + (1 << (tokens.ilog2() - 2)).max(64)),
        };
        let sizes = std::iter::successors(Some(SMALLEST_GRAPH), next).take_while(|&tokens| tokens < largest);
        let mut graphs = Vec::new();
        for tokens in sizes.chain([largest]) {
            let has_long_graph = tokens.min(network.longest) >= LONG_MEAN;
            for mean in has_long_graph.then_some(LONG_MEAN).into_iter().chain([SHORT_MEAN]) {
                let capacity = Capacity::for_tokens(tokens, mean, network.longest.min(LONG_SEQUENCE));
                let (graph, ports) = Graph::record(stream.engine(), |recording| {
                    let (input, words) = recording.input([Batch::words(capacity)])?;
                    let (stream, batch) = (recording.stream(), &Batch::new(capacity, &words)?);
                    let rows = network.pool(stream, batch, &network.encode(stream, batch, || Ok(()))?)?;
                    Ok((input, recording.output(&rows)?))
                })?;
                graphs.extend((tokens <= largest_graph).then_some(Recorded { capacity, graph, ports }));
            }
        }
        Ok(Self { stream, network, batch_tokens, precedence, tallies, graphs, filled: FxHashSet::default() })
    }

    /// Whether all the pieces of a call would start at once, with nothing to compile, and cost the caller little.
    pub fn is_free_for(&self, call: &Call, pieces: &[Piece]) -> bool {
        let needed = Capacity::of(extents(&Vec::from_iter(pieces.iter().map(|piece| &piece.sequences))));
        let is_compiled = match call.want {
            Want::Row => true,
            Want::TensorRow(dtype) => {
                pieces.len() == 1 && !call.width.is_cut && self.filled.contains(&(dtype, needed.sequences))
            }
            Want::SparseRow | Want::TokenRows => false,
        };
        is_compiled && self.has_graph_for(needed) && self.stream.is_idle() == Ok(true)
    }

    fn has_graph_for(&self, needed: Capacity) -> bool {
        self.graphs.iter().any(|recorded| recorded.capacity.holds(needed))
    }

    /// Enqueues one batch. Awaiting the result gives each call its rows.
    pub fn launch(&mut self, pieces: Vec<(Arc<Call>, Piece)>) -> Pending<()> {
        let (engine, start) = (self.stream.engine().clone(), std::time::Instant::now());
        Pending::start(&engine, || {
            let parts = Vec::from_iter(pieces.iter().map(|(_, piece)| &piece.sequences));
            let needed = Capacity::of(extents(&parts));
            let outputs = self.run(&parts, needed, pieces.iter().any(|(call, _)| call.want == Want::TokenRows))?;
            let whole_tensor = match &pieces[..] {
                [(call, Piece { first: 0, .. })] if self.has_graph_for(needed) && !call.width.is_cut => Some(call.want),
                _ => None,
            };
            let delivered = delivery::deliver(&self.stream, pieces, outputs, &self.tallies, start)?;
            if let Some(Want::TensorRow(dtype)) = whole_tensor {
                self.filled.insert((dtype, needed.sequences));
            }
            Ok(delivered)
        })
    }

    fn run(&mut self, parts: &[&Sequences], needed: Capacity, keeps_tokens: bool) -> Result<Outputs> {
        let stream = &self.stream;
        if let Some(Recorded { capacity, graph, ports }) =
            self.graphs.iter_mut().find(|recorded| !keeps_tokens && recorded.capacity.holds(needed))
        {
            graph.write(stream, ports.0, &Batch::pack(*capacity, parts))?;
            graph.replay(stream)?;
            return Ok(Outputs { rows: graph.lend_output(stream, ports.1)?, tokens: None });
        }
        let batch = &Batch::new(needed, &stream.upload(&Batch::pack(needed, parts), [Batch::words(needed)])?)?;
        let tokens = match &self.precedence {
            Some(precedence) => self.network.encode(stream, batch, precedence.pause(stream, needed.longest)),
            None => self.network.encode(stream, batch, || Ok(())),
        }?;
        Ok(Outputs { rows: self.network.pool(stream, batch, &tokens)?, tokens: keeps_tokens.then_some(tokens) })
    }
}
