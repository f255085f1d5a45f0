//! Text to the ids that sentence-transformers would give.

mod ascii;
mod template;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tokenizers::normalizers::{Lowercase, NormalizerWrapper, Sequence};

use super::input::{Items, Prompt};
use super::model::Model;
use super::sequences::{Numbering, Sequences};
use crate::error::{Error, Result};
use ascii::AsciiPieces;
use template::Template;

const FILE: &str = "tokenizer.json";
/// No more of a text is read.
const MAX_READ_BYTES: usize = 1 << 20;
/// A cut through a text disturbs the tokens of one word, and this many cover the longest.
const MARGIN: usize = 128;

pub struct Tokenizer {
    library: tokenizers::Tokenizer,
    shortcut: Option<AsciiPieces>,
    single: Template,
    pair: Template,
    numbering: Numbering,
    prompts: BTreeMap<String, String>,
    default_prompt: String,
    pools_prompt: bool,
    pub max_tokens: usize,
}

/// What the inputs of one call share.
pub struct Lead {
    /// Goes before each text.
    prompt: String,
    /// The first of each pair.
    query: Option<Vec<u32>>,
    skip: usize,
    truncate: bool,
}

impl Tokenizer {
    pub fn load(Model { encoder, architecture, text, head }: &Model) -> Result<Self> {
        let fault = |why: String| encoder.fault(FILE, why);
        let source = encoder.text(FILE)?;
        let mut library = guarded(|| {
            let mut library: tokenizers::Tokenizer = source.parse()?;
            let mut normalizer = library.get_normalizer().cloned();
            if let Some(NormalizerWrapper::BertNormalizer(bert)) = &mut normalizer {
                bert.lowercase = text.bert.do_lower_case.unwrap_or(bert.lowercase);
                bert.strip_accents = text.bert.strip_accents.or(bert.strip_accents);
                bert.handle_chinese_chars = text.bert.tokenize_chinese_chars.unwrap_or(bert.handle_chinese_chars);
            }
            if text.lowercase {
                normalizer = Some(Sequence::new([Lowercase.into()].into_iter().chain(normalizer).collect()).into());
            }
            library.with_normalizer(normalizer)?;
            library.with_truncation(None)?;
            Ok(library)
        })
        .map_err(fault)?;
        library.with_padding(None);

        let [single, pair] = [false, true].map(|is_pair| guarded(|| Template::of(&library, is_pair)).map_err(fault));
        let (single, pair) = (single?, pair?);
        if text.max_tokens <= pair.specials() {
            return Err(fault(format!("a maximum length of {} leaves no room for text", text.max_tokens)));
        }
        Ok(Self {
            shortcut: AsciiPieces::of(&library),
            library,
            single,
            pair,
            numbering: architecture.numbering,
            prompts: text.prompts.clone(),
            default_prompt: text.default_prompt.clone(),
            pools_prompt: head.pools_prompt,
            max_tokens: text.max_tokens,
        })
    }

    pub fn prompt<'a>(&'a self, prompt: &'a Prompt) -> Result<&'a str> {
        let unknown =
            |name| Error::InvalidInput(format!("the model has no prompt {name:?}, only {:?}", self.prompts.keys()));
        match prompt {
            Prompt::Default => Ok(&self.default_prompt),
            Prompt::Named(name) => self.prompts.get(name).map(String::as_str).ok_or_else(|| unknown(name)),
            Prompt::Text(text) => Ok(text),
        }
    }

    pub fn lead(&self, prompt: &str, query: Option<&str>, truncate: bool) -> Result<Lead> {
        let named = |what: &'static str| move |why| Error::InvalidInput(format!("the {what} {why}"));
        if let Some(query) = query {
            let query = self.content(&[prompt, query].concat()).map_err(named("query"))?;
            return Ok(Lead { prompt: String::new(), query: Some(query), skip: 0, truncate });
        }
        let skip = match self.pools_prompt || prompt.is_empty() {
            true => 0,
            false => (self.content(prompt).map_err(named("prompt"))?.len() + self.single.specials())
                .min(self.max_tokens)
                .saturating_sub(self.single.trailing().min(1)),
        };
        Ok(Lead { prompt: prompt.into(), query: None, skip, truncate })
    }

    pub fn ids(&self, text: &str) -> Result<Vec<u32>> {
        let mut one = Sequences::default();
        self.push_text(&self.lead("", None, true)?, text, &mut one)
            .map_err(|why| Error::InvalidInput(format!("the text {why}")))?;
        Ok(one.tokens.into_iter().map(|[id, _]| id).collect())
    }

    /// Adds one of a call's inputs to `sequences`.
    pub fn push(&self, lead: &Lead, items: &Items, index: usize, sequences: &mut Sequences) -> Result<()> {
        let pushed = match items {
            Items::Texts(texts) => self.push_text(lead, &texts[index], sequences),
            Items::Tokens(all) => self.push_ids(lead, &all[index], sequences),
        };
        pushed.map_err(|why| Error::InvalidInput(format!("input {index} {why}")))
    }

    fn push_text(&self, lead: &Lead, text: &str, sequences: &mut Sequences) -> Result<(), String> {
        let own = match lead.prompt.as_str() {
            "" => self.content(text),
            prompt => self.content(&[prompt, prefix(text, MAX_READ_BYTES + 4)].concat()),
        }?;
        let (template, parts) = match &lead.query {
            Some(query) => (&self.pair, [&query[..], &own]),
            None => (&self.single, [&own[..], &[]]),
        };
        let room = self.max_tokens - template.specials();
        self.check_length(lead, parts[0].len() + parts[1].len() <= room)?;
        self.push_checked(template.fill(parts, room), lead.skip, sequences)
    }

    fn push_ids(&self, lead: &Lead, ids: &[u32], sequences: &mut Sequences) -> Result<(), String> {
        self.check_length(lead, ids.len() <= self.max_tokens)?;
        let (last, rest) = ids.split_last().ok_or("has no token")?;
        let kept = rest.iter().take(self.max_tokens - 1).chain([last]);
        self.push_checked(kept.map(|&id| (id, 0)), 0, sequences)
    }

    fn check_length(&self, lead: &Lead, fits: bool) -> Result<(), String> {
        if fits || lead.truncate {
            Ok(())
        } else {
            Err(format!("is longer than the model's {} tokens", self.max_tokens))
        }
    }

    /// The kernels trust every id.
    fn push_checked(
        &self,
        tokens: impl Iterator<Item = (u32, u32)>,
        skip: usize,
        sequences: &mut Sequences,
    ) -> Result<(), String> {
        let (start, words) = (sequences.tokens.len(), self.numbering.words);
        sequences.push(self.numbering, tokens, skip);
        match sequences.tokens[start..].iter().map(|[id, _]| *id).max() {
            Some(id) if id as usize >= words => Err(format!("has token {id}, and the model has {words}")),
            _ => Ok(()),
        }
    }

    /// A text's ids with no special ones: all of them, or more than the model reads.
    fn content(&self, text: &str) -> Result<Vec<u32>, String> {
        let enough = self.max_tokens + MARGIN;
        let mut bytes = (8 * enough).min(MAX_READ_BYTES);
        loop {
            let (part, mut ids) = (prefix(text, bytes), Vec::new());
            let by_library = |text: &str, ids: &mut Vec<u32>| -> Result<(), String> {
                let encoding = guarded(|| self.library.encode_fast(text, false))
                    .map_err(|why| format!("cannot be tokenised: {why}"))?;
                ids.extend(encoding.get_ids());
                Ok(())
            };
            match &self.shortcut {
                Some(shortcut) => shortcut.encode(part, &mut ids, by_library),
                None => by_library(part, &mut ids),
            }?;
            if part.len() == text.len() || ids.len() >= enough {
                return Ok(ids);
            }
            if bytes == MAX_READ_BYTES {
                return Err(format!("has only {} tokens in its first MiB, and no more of a text is read", ids.len()));
            }
            bytes = (4 * bytes).min(MAX_READ_BYTES);
        }
    }
}

/// The whole characters in the first `bytes`.
fn prefix(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// The library panics on some malformed files, which must not end a thread that others rely on.
fn guarded<T>(call: impl FnOnce() -> tokenizers::Result<T>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err("the tokenizer is malformed".into()))
        .map_err(|error| error.to_string())
}
