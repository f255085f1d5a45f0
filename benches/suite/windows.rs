//! Real embeddings: MiniLM's vectors of different windows of the corpus's source text.

use std::collections::{HashSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use warpline::embed::{DEFAULT_MODEL, Download, Embedder, Input, Options};
use warpline::{Result, Stream, f16};

pub const WIDTH: usize = 384;
/// About 30 tokens.
const WINDOW: usize = 96;
const TEXTS_PER_CALL: usize = 1 << 14;
const CALLS_IN_FLIGHT: usize = 6;

pub fn folder() -> Option<PathBuf> {
    std::env::var_os("WARPLINE_CORPUS").map(PathBuf::from).filter(|folder| folder.join("source").exists())
}

/// In random order, so that any of them can be held out as queries. They are kept in the folder for the next back end.
pub fn vectors(stream: &Stream, folder: &Path, count: usize) -> Result<Vec<f16>> {
    let (path, mut vectors) = (folder.join("windows.f16"), Vec::new());
    if let Ok(mut file) = fs::File::open(&path) {
        vectors.resize(count * WIDTH, f16::ZERO);
        std::io::Read::read_exact(&mut file, bytemuck::cast_slice_mut(&mut vectors)).expect("WARPLINE_CORPUS");
        return Ok(vectors);
    }
    let source = fs::read(folder.join("source")).expect("WARPLINE_CORPUS");
    let mut text = Vec::from_iter(
        source.iter().map(|byte| if byte.is_ascii_graphic() { byte.to_ascii_lowercase() } else { b' ' }),
    );
    text.dedup_by(|a, b| (*a, *b) == (b' ', b' '));
    let embedder = Embedder::load(stream.engine(), Download::new(DEFAULT_MODEL).fetch()?, Options::new())?;
    let (windows, mut calls) = (windows(str::from_utf8(&text).expect("ASCII"), count), VecDeque::new());
    let mut batches = windows.chunks(TEXTS_PER_CALL);
    loop {
        let more = batches.by_ref().take(CALLS_IN_FLIGHT - calls.len());
        calls.extend(more.map(|texts| embedder.embed_tensor::<f16>(Input::texts(texts.iter().copied()))));
        let Some(call) = calls.pop_front() else { break };
        vectors.extend(stream.download(&call.wait()?).wait()?);
    }
    fs::write(path, bytemuck::cast_slice(&vectors)).expect("WARPLINE_CORPUS");
    Ok(vectors)
}

/// They overlap only as much as they must for there to be enough.
fn windows(text: &str, count: usize) -> Vec<&str> {
    let (mut seen, mut found) = (HashSet::with_capacity_and_hasher(count, rustc_hash::FxBuildHasher), Vec::new());
    for shift in (0..32_u8).map(|turn| usize::from(turn.reverse_bits()) * WINDOW / 256) {
        let all = (shift..text.len() - WINDOW).step_by(WINDOW).map(|start| &text[start..start + WINDOW]);
        found.extend(all.filter(|window| seen.insert(*window)));
        if found.len() >= count {
            eprintln!("{} different windows, the last of which start at {shift} modulo {WINDOW}", found.len());
            fastrand::Rng::with_seed(1).shuffle(&mut found);
            found.truncate(count);
            return found;
        }
    }
    panic!("the corpus has only {} different windows", found.len());
}
