//! Splits long texts, and tells which row and which part of it each chunk is.

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use warpline::embed::Embedder;

use super::Arguments;
use crate::table::Table;

/// A text, or a part of one.
pub struct Chunk {
    /// Its row in the table.
    pub row: u64,
    /// The characters before it in the text.
    pub start: u64,
    pub text: Option<String>,
}

pub struct Chunker<'a> {
    embedder: &'a Embedder,
    /// The most tokens of a chunk without the prompt, unless texts stay whole.
    tokens: Option<usize>,
    overlap: usize,
}

impl<'a> Chunker<'a> {
    pub fn new(arguments: &Arguments, embedder: &'a Embedder) -> Result<Self> {
        let (most, overlap) = (embedder.max_tokens(), arguments.chunk_overlap);
        let Some(tokens) = arguments.chunk_tokens else { return Ok(Self { embedder, tokens: None, overlap }) };
        ensure!(tokens <= most, "--chunk-tokens is {tokens}, and the model reads at most {most}");
        let prompted = embedder.embed(arguments.input(["a"])).wait()?.tokens;
        let tokens = tokens.saturating_sub(prompted.saturating_sub(embedder.tokenize("a")?.len()));
        embedder.tokenizer().chunks("", tokens, overlap).context("--chunk-tokens is too few")?;
        Ok(Self { embedder, tokens: Some(tokens), overlap })
    }

    /// Every row gives at least one. The texts start at the table's row `first`.
    pub fn split(&self, table: &Table, texts: Vec<Option<String>>, first: u64) -> Result<Vec<Chunk>> {
        let Some(tokens) = self.tokens else {
            return Ok(texts.into_iter().zip(first..).map(|(text, row)| Chunk { row, start: 0, text }).collect());
        };
        let each = texts.into_par_iter().enumerate().map(|(at, text)| {
            let row = first + at as u64;
            self.split_one(text, row, tokens).with_context(|| table.place(row))
        });
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn split_one(&self, text: Option<String>, row: u64, tokens: usize) -> Result<Vec<Chunk>> {
        // Counting tokens is many times quicker than finding their places.
        let is_short =
            |text: &str| self.embedder.tokenize(text).is_ok_and(|ids| ids.len() < tokens && text.len() < 64 * tokens);
        let Some(long) = text.as_deref().filter(|text| !is_short(text)) else {
            return Ok(vec![Chunk { row, start: 0, text }]);
        };
        let (mut start, mut counted) = (0, 0);
        let chunk = |bytes: std::ops::Range<usize>| {
            start += long[counted..bytes.start].chars().count() as u64;
            counted = bytes.start;
            Chunk { row, start, text: Some(long[bytes].into()) }
        };
        Ok(self.embedder.tokenizer().chunks(long, tokens, self.overlap)?.into_iter().map(chunk).collect())
    }
}
