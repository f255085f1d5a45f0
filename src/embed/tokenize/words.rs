//! A shortcut through byte-level BPE, where the host would otherwise be the limit: a cache of each word's ids.
//!
//! The known pipelines never join a space to a visible character before it. So a text can be cut ahead of each such
//! space, and the library's ids for the parts are its ids for the whole. Most parts of real text have been seen before.

use std::hash::BuildHasher;

use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use tokenizers::normalizers::NormalizerWrapper;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{AddedToken, ModelWrapper, PreTokenizerWrapper, SplitDelimiterBehavior, Tokenizer};

use super::classes::{QWEN_WORDS, steps};

/// The cache is direct-mapped: a word has one slot, and evicts whatever was there. So no text can make the cache slow,
/// or larger than 4 MiB.
const SLOTS: usize = 1 << 16;
/// With these sizes, a slot and its lock fill one cache line.
const MAX_BYTES: usize = 26;
const MAX_IDS: usize = 8;

pub struct WordCache(Box<[Mutex<Slot>]>);

#[derive(Default)]
struct Slot {
    word: [u8; MAX_BYTES],
    word_len: u8,
    id_count: u8,
    ids: [u32; MAX_IDS],
}

impl WordCache {
    /// `None` for any other pipeline.
    pub fn of(library: &Tokenizer) -> Option<Self> {
        use PreTokenizerWrapper::{ByteLevel, Digits};
        let splits_at_spaces = match steps(library) {
            [ByteLevel(bytes)] | [Digits(_), ByteLevel(bytes)] => bytes.use_regex,
            [PreTokenizerWrapper::Split(words), ByteLevel(_)] => is_known(words),
            _ => false,
        };
        let reaches_across =
            |token: &AddedToken| token.rstrip || token.single_word || words(&token.content).count() > 1;
        let is_sound = splits_at_spaces
            && matches!(library.get_model(), ModelWrapper::BPE(model) if model.dropout.is_none_or(|share| share == 0.0))
            && matches!(library.get_normalizer(), None | Some(NormalizerWrapper::NFC(_)))
            && !library.get_added_tokens_decoder().values().any(reaches_across);
        is_sound.then(|| Self(std::iter::repeat_with(Mutex::default).take(SLOTS).collect()))
    }

    /// Adds the ids of `text`. `otherwise` does that for the words that are not cached.
    pub fn encode<E>(
        &self,
        text: &str,
        ids: &mut Vec<u32>,
        otherwise: impl Fn(&str, &mut Vec<u32>) -> Result<(), E>,
    ) -> Result<(), E> {
        for word in words(text) {
            let (place, before) = (&self.0[FxBuildHasher.hash_one(word) as usize % SLOTS], ids.len());
            let slot = place.lock();
            if slot.word[..slot.word_len.into()] == *word.as_bytes() {
                ids.extend(&slot.ids[..slot.id_count.into()]);
                continue;
            }
            drop(slot);
            otherwise(word, ids)?;
            let found = &ids[before..];
            if word.len() <= MAX_BYTES && found.len() <= MAX_IDS {
                let mut slot = place.lock();
                (slot.word_len, slot.id_count) = (word.len() as u8, found.len() as u8);
                slot.word[..word.len()].copy_from_slice(word.as_bytes());
                slot.ids[..found.len()].copy_from_slice(found);
            }
        }
        Ok(())
    }
}

/// Qwen's pattern, or Llama 3's, which takes digits in threes.
fn is_known(Split { pattern, behavior, invert, .. }: &Split) -> bool {
    let SplitPattern::Regex(pattern) = pattern else { return false };
    pattern.replace(r"\p{N}{1,3}", r"\p{N}") == QWEN_WORDS && *behavior == SplitDelimiterBehavior::Isolated && !invert
}

/// Parts that each start at a space after a visible character, but for the first. None is empty.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let follows_visible = |&at: &usize| text[..at].chars().next_back().is_some_and(|last| !last.is_whitespace());
    let spaces = text.bytes().enumerate().filter_map(|(at, byte)| (byte == b' ').then_some(at));
    let (ends, mut start) = (spaces.filter(follows_visible).chain((!text.is_empty()).then_some(text.len())), 0);
    ends.map(move |end| &text[std::mem::replace(&mut start, end)..end])
}
