//! Text to the ids that sentence-transformers would give.

mod ascii;
mod classes;
mod config;
mod library;
mod offsets;
mod template;
mod words;

use std::collections::BTreeMap;
use std::fmt;

pub use offsets::Token;

use super::input::{Items, Keep, Prompt};
use super::model::{Model, YES_NO_CLOSING, YES_NO_INSTRUCTION, YES_NO_OPENING};
use super::sequences::{Numbering, Sequences};
use crate::error::{Error, Result, require};
use ascii::AsciiPieces;
use library::{Library, guarded};
use template::Template;
use words::WordCache;

/// No more of a text is read.
const MAX_READ_BYTES: usize = 1 << 20;
/// Tokens that are read past the model's limit. Tokenising only part of a text changes the tokens of the word at the
/// cut, and this many cover the longest word.
const MARGIN: usize = 128;

/// A model's tokenizer. Its methods block, for a time that grows with the text.
///
/// ```no_run
/// # use warpline::embed::{Embedder, Options};
/// # let embedder = Embedder::load(&warpline::Engine::builder().build()?, "model-folder", Options::new())?;
/// # let report = "";
/// let tokenizer = embedder.tokenizer();
/// let chunks = tokenizer.chunks(report, tokenizer.max_tokens(), 32)?;
/// let vectors = embedder.embed(warpline::embed::Input::texts(chunks.into_iter().map(|bytes| &report[bytes])));
/// # Ok::<(), warpline::Error>(())
/// ```
pub struct Tokenizer {
    library: tokenizers::Tokenizer,
    shortcut: Option<Shortcut>,
    single: Template,
    pair: Template,
    /// Whether a query and a passage are one text, inside Qwen3-Reranker's chat.
    is_yes_no: bool,
    keep: Keep,
    numbering: Numbering,
    /// The most tokens of one input that the devices can run.
    pub(super) runnable: usize,
    prompts: BTreeMap<String, String>,
    default_prompt: String,
    skips_prompt: bool,
    trailing_padding: Option<u32>,
}

enum Shortcut {
    WordPiece(Box<AsciiPieces>),
    ByteLevel(WordCache),
}

/// What the inputs of one call share.
pub(super) struct Lead {
    /// Goes before each text.
    prompt: String,
    /// The first of each pair.
    query: Option<Content>,
    skip: usize,
    cutting: Cutting,
}

/// What is done with an input that is too long.
#[derive(Clone, Copy)]
pub(super) struct Cutting {
    pub is_allowed: bool,
    pub keep: Keep,
}

/// A text's ids with no special ones: all of them, more than the model reads, or those of the most that is read.
#[derive(Default)]
struct Content {
    ids: Vec<u32>,
    is_partial: bool,
}

impl Tokenizer {
    pub(super) fn load(model @ Model { encoder, description, text, head }: &Model) -> Result<Self> {
        let Library { tokenizer: library, keep, gives_token_types, file } = Library::load(model)?;
        let template = |is_pair| match head.is_yes_no() {
            true => guarded(|| Template::between(&library, YES_NO_OPENING, YES_NO_CLOSING)),
            false => guarded(|| Template::of(&library, is_pair, gives_token_types)),
        };
        let [single, pair] = [false, true].map(|is_pair| template(is_pair).map_err(|why| encoder.fault(file, why)));
        let (single, pair) = (single?, pair?);
        let specials = single.specials().max(pair.specials());
        if text.max_tokens <= specials {
            let why = format!(
                "a maximum length of {} leaves no room for text beside {specials} special tokens",
                text.max_tokens
            );
            return Err(if text.is_callers_length { Error::InvalidInput(why) } else { encoder.fault(file, why) });
        }
        let word_piece = AsciiPieces::of(&library).map(|pieces| Shortcut::WordPiece(pieces.into()));
        Ok(Self {
            shortcut: word_piece.or_else(|| WordCache::of(&library).map(Shortcut::ByteLevel)),
            library,
            single,
            pair,
            is_yes_no: head.is_yes_no(),
            keep,
            numbering: Numbering { max_tokens: text.max_tokens, ..description.numbering },
            runnable: text.max_tokens,
            prompts: text.prompts.clone(),
            default_prompt: text.default_prompt.clone(),
            skips_prompt: head.skips_prompt,
            trailing_padding: head.trailing_padding,
        })
    }

    /// The most tokens that the model reads of one input, special ones included.
    pub fn max_tokens(&self) -> usize {
        self.numbering.max_tokens
    }

    /// The text of one of the model's own prompts, such as `query`.
    ///
    /// # Errors
    /// [`Error::InvalidInput`], which lists the names, if the model has no such prompt.
    pub fn prompt(&self, name: &str) -> Result<&str> {
        let unknown =
            || Error::InvalidInput(format!("the model has no prompt {name:?}, only {:?}", self.prompts.keys()));
        self.prompts.get(name).map(String::as_str).ok_or_else(unknown)
    }

    /// The ids of "yes" and "no".
    pub(super) fn answers(&self) -> Option<[u32; 2]> {
        Some([self.library.token_to_id("yes")?, self.library.token_to_id("no")?])
    }

    /// A bound on the tokens of an input of that many bytes, unless a normaliser lengthens it.
    pub(super) fn most_tokens(&self, bytes: usize) -> usize {
        (bytes + 1 + self.pair.specials().max(self.single.specials())).min(self.runnable)
    }

    pub(super) fn cutting(&self, is_allowed: bool, keep: Option<Keep>) -> Cutting {
        Cutting { is_allowed, keep: keep.unwrap_or(self.keep) }
    }

    pub(super) fn text_of<'a>(&'a self, prompt: &'a Prompt) -> Result<&'a str> {
        match prompt {
            Prompt::Default => Ok(&self.default_prompt),
            Prompt::Named(name) => self.prompt(name),
            Prompt::Text(text) => Ok(text),
        }
    }

    pub(super) fn lead(&self, prompt: &str, query: Option<&str>, cutting: Cutting) -> Result<Lead> {
        let named = |what: &'static str| move |why| Error::InvalidInput(format!("the {what} {why}"));
        let plain = Lead { prompt: String::new(), query: None, skip: 0, cutting };
        match query {
            Some(query) if self.is_yes_no => {
                require!(prompt.len() + query.len() <= MAX_READ_BYTES, "the query is longer than 1 MiB");
                let instruction = if prompt.is_empty() { YES_NO_INSTRUCTION } else { prompt };
                Ok(Lead { prompt: format!("<Instruct>: {instruction}\n<Query>: {query}\n<Document>: "), ..plain })
            }
            Some(query) => {
                Ok(Lead { query: Some(self.prompted(prompt, query, cutting).map_err(named("query"))?), ..plain })
            }
            None if !self.skips_prompt || prompt.is_empty() => Ok(Lead { prompt: prompt.into(), ..plain }),
            None => {
                let len = self.content(prompt, cutting).map_err(named("prompt"))?.ids.len() + self.single.specials();
                let skip = len.min(self.max_tokens()).saturating_sub(self.single.ends()[1].len().min(1));
                Ok(Lead { prompt: prompt.into(), skip, ..plain })
            }
        }
    }

    /// The ids that the model reads for a text with no prompt.
    pub(super) fn ids(&self, text: &str) -> Result<Vec<u32>> {
        let content = self.content(text, self.cutting(true, None));
        let ids = content.map_err(|why| Error::InvalidInput(format!("the text {why}")))?.ids;
        let room = self.max_tokens() - self.single.specials();
        Ok(self.single.fill([&ids, &[]], room, self.keep).map(|(id, _)| id).collect())
    }

    /// Adds one of a call's inputs to `sequences`.
    pub(super) fn push(&self, lead: &Lead, items: &Items, index: usize, sequences: &mut Sequences) -> Result<()> {
        let prompted = |text| self.prompted(&lead.prompt, text, lead.cutting);
        let pushed = match (items, &lead.query) {
            (Items::Tokens(all), _) => self.push_ids(lead, &all[index], sequences),
            (Items::Texts(texts), None) => prompted(&texts[index])
                .and_then(|own| self.push_parts(lead, &self.single, [&own, &Content::default()], sequences)),
            (Items::Texts(texts), Some(query)) => {
                prompted(&texts[index]).and_then(|own| self.push_parts(lead, &self.pair, [query, &own], sequences))
            }
            (Items::Pairs(pairs), _) => prompted(&pairs[index][0]).and_then(|first| {
                self.push_parts(lead, &self.pair, [&first, &self.content(&pairs[index][1], lead.cutting)?], sequences)
            }),
        };
        pushed.map_err(|why| Error::InvalidInput(format!("input {index} {why}")))
    }

    fn push_parts(
        &self,
        lead: &Lead,
        template: &Template,
        parts: [&Content; 2],
        to: &mut Sequences,
    ) -> Result<(), String> {
        let (room, ids) = (self.max_tokens() - template.specials(), parts.map(|part| &part.ids[..]));
        let was_cut = ids[0].len() + ids[1].len() > room || parts.iter().any(|part| part.is_partial);
        let len = room.min(ids[0].len() + ids[1].len()) + template.specials();
        self.admit(lead, template.fill(ids, room, lead.cutting.keep), len, was_cut, to)
    }

    fn push_ids(&self, lead: &Lead, ids: &[u32], sequences: &mut Sequences) -> Result<(), String> {
        let (keep, most) = (lead.cutting.keep, self.max_tokens());
        // The special token at the end that is cut stays, if the model has one there.
        let stays = |end: usize| usize::from(!self.single.ends()[end].is_empty());
        let (head, tail) = match keep {
            _ if ids.is_empty() => return Err("has no token".into()),
            _ if ids.len() <= most => (ids, &[][..]),
            Keep::Start => (&ids[..most - stays(1)], &ids[ids.len() - stays(1)..]),
            Keep::End => (&ids[..stays(0)], &ids[ids.len() - (most - stays(0))..]),
        };
        self.admit(lead, head.iter().chain(tail).map(|&id| (id, 0)), ids.len().min(most), ids.len() > most, sequences)
    }

    /// `tokens` gives `len` ids, with their types.
    fn admit(
        &self,
        lead: &Lead,
        tokens: impl Iterator<Item = (u32, u32)> + Clone,
        mut len: usize,
        was_cut: bool,
        sequences: &mut Sequences,
    ) -> Result<(), String> {
        if was_cut && !lead.cutting.is_allowed {
            return Err(format!("is longer than the model's {} tokens", self.max_tokens()));
        }
        if len > self.runnable {
            return Err(format!("has {len} tokens, and this device can run {}; split it into chunks", self.runnable));
        }
        if let Some(padding) = self.trailing_padding {
            len = (1..)
                .zip(tokens.clone())
                .filter(|(_, (id, _))| *id != padding)
                .last()
                .map_or(len.min(1), |(end, _)| end);
        }
        sequences.push(self.numbering, tokens.take(len), lead.skip, was_cut)
    }

    fn prompted(&self, prompt: &str, text: &str, cutting: Cutting) -> Result<Content, String> {
        match prompt {
            "" => self.content(text, cutting),
            // One more character shows that the text goes on.
            _ => self.content(&[prompt, cutting.keep.text(text, MAX_READ_BYTES + 4)].concat(), cutting),
        }
    }

    fn content(&self, text: &str, cutting: Cutting) -> Result<Content, String> {
        let enough = self.max_tokens() + MARGIN;
        let mut bytes = (8 * enough).min(MAX_READ_BYTES);
        loop {
            let (part, mut ids) = (cutting.keep.text(text, bytes), Vec::new());
            let by_library = |text: &str, ids: &mut Vec<u32>| -> Result<(), String> {
                let encoding = guarded(|| self.library.encode_fast(text, false))
                    .map_err(|why| format!("cannot be tokenised: {why}"))?;
                ids.extend(encoding.get_ids());
                Ok(())
            };
            match &self.shortcut {
                Some(Shortcut::WordPiece(pieces)) => pieces.encode(part, &mut ids, by_library),
                Some(Shortcut::ByteLevel(words)) => words.encode(part, &mut ids, by_library),
                None => by_library(part, &mut ids),
            }?;
            let is_partial = part.len() < text.len();
            if !is_partial || ids.len() >= enough || (bytes == MAX_READ_BYTES && cutting.is_allowed) {
                return Ok(Content { ids, is_partial });
            }
            if bytes == MAX_READ_BYTES {
                return Err("is longer than 1 MiB, the most that is read of a text".into());
            }
            bytes = (4 * bytes).min(MAX_READ_BYTES);
        }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("max_tokens", &self.max_tokens()).finish_non_exhaustive()
    }
}

impl Keep {
    /// The kept end of `text`, in whole characters, within that many bytes.
    fn text(self, text: &str, bytes: usize) -> &str {
        let part = |len: usize| match self {
            Self::Start => text.get(..len),
            Self::End => text.get(text.len() - len..),
        };
        (0..=bytes.min(text.len())).rev().find_map(part).unwrap_or_default()
    }

    /// The kept end of `ids`, at most `len` long.
    fn ids(self, ids: &[u32], len: usize) -> &[u32] {
        match self {
            Self::Start => &ids[..len.min(ids.len())],
            Self::End => &ids[ids.len().saturating_sub(len)..],
        }
    }
}
