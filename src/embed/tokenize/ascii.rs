//! A shortcut through BERT's WordPiece for plain ASCII, where the host would otherwise be the limit.
//!
//! That pipeline treats each run between spaces by itself, so any run with other characters can go to
//! the library alone.

use rustc_hash::FxHashMap;
use tokenizers::normalizers::NormalizerWrapper;
use tokenizers::{Model, ModelWrapper, PreTokenizerWrapper, Tokenizer};

pub struct AsciiPieces {
    /// The pieces that start a word, and those that go on with one.
    pieces: [FxHashMap<Box<[u8]>, u32>; 2],
    longest_piece: usize,
    longest_word: usize,
    unknown: u32,
    lowercase: bool,
    /// The library looks for these before all else.
    added: Vec<String>,
    /// Their first bytes.
    starts_added: [bool; 128],
}

/// The ASCII spaces that BERT's normaliser keeps. It drops a form feed.
const SPACES: [char; 4] = [' ', '\t', '\n', '\r'];
/// More would make the search for them cost more than the shortcut saves.
const MAX_ADDED: usize = 32;

impl AsciiPieces {
    /// `None` for any other pipeline.
    pub fn of(library: &Tokenizer) -> Option<Self> {
        let (Some(NormalizerWrapper::BertNormalizer(normalizer)), Some(PreTokenizerWrapper::BertPreTokenizer(_))) =
            (library.get_normalizer(), library.get_pre_tokenizer())
        else {
            return None;
        };
        let ModelWrapper::WordPiece(model) = library.get_model() else { return None };
        let added = library.get_added_tokens_decoder();
        let is_plain = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        if added.len() > MAX_ADDED || !added.values().all(|token| is_plain(&token.content)) {
            return None;
        }
        let added: Vec<String> = added.values().map(|token| token.content.to_ascii_lowercase()).collect();

        let mut pieces: [FxHashMap<Box<[u8]>, u32>; 2] = Default::default();
        for (piece, id) in model.get_vocab().into_iter().filter(|(piece, _)| is_plain(piece)) {
            pieces[1]
                .extend(piece.strip_prefix(&model.continuing_subword_prefix).map(|rest| (rest.as_bytes().into(), id)));
            pieces[0].insert(Box::from(piece.as_bytes()), id);
        }
        Some(Self {
            longest_piece: pieces[0].keys().map(|piece| piece.len()).max()?,
            pieces,
            longest_word: model.max_input_chars_per_word,
            unknown: model.token_to_id(&model.unk_token)?,
            lowercase: normalizer.lowercase,
            starts_added: std::array::from_fn(|byte| {
                added.iter().any(|token| token.as_bytes()[0] == (byte as u8).to_ascii_lowercase())
            }),
            added,
        })
    }

    /// Adds the ids of `text`. `otherwise` does that for the stretches that are not plain.
    pub fn encode<E>(
        &self,
        text: &str,
        ids: &mut Vec<u32>,
        otherwise: impl Fn(&str, &mut Vec<u32>) -> Result<(), E>,
    ) -> Result<(), E> {
        let folded = self.lowercase.then(|| text.to_ascii_lowercase());
        let (mut start, mut stretch) = (0, None);
        for run in folded.as_deref().unwrap_or(text).split(SPACES) {
            if !self.is_plain(run) {
                stretch.get_or_insert(start);
            } else if !run.is_empty() {
                stretch.take().map_or(Ok(()), |from| otherwise(&text[from..start], ids))?;
                self.encode_run(run.as_bytes(), ids);
            }
            start += run.len() + 1;
        }
        stretch.map_or(Ok(()), |from| otherwise(&text[from..], ids))
    }

    fn is_plain(&self, run: &str) -> bool {
        let opens_added = |rest: &[u8]| {
            self.added
                .iter()
                .any(|token| rest.get(..token.len()).is_some_and(|head| head.eq_ignore_ascii_case(token.as_bytes())))
        };
        let is_plain = |(at, byte): (usize, u8)| {
            byte.is_ascii_graphic() && !(self.starts_added[usize::from(byte)] && opens_added(&run.as_bytes()[at..]))
        };
        run.bytes().enumerate().all(is_plain)
    }

    /// Each mark of punctuation is a word.
    fn encode_run(&self, run: &[u8], ids: &mut Vec<u32>) {
        for word in run.chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric()) {
            let before = ids.len();
            if word.len() > self.longest_word || self.encode_word(word, ids).is_none() {
                ids.truncate(before);
                ids.push(self.unknown);
            }
        }
    }

    /// Greedy longest-match-first: takes the longest piece that fits, again and again.
    fn encode_word(&self, word: &[u8], ids: &mut Vec<u32>) -> Option<()> {
        let mut rest = word;
        while !rest.is_empty() {
            let pieces = &self.pieces[usize::from(rest.len() < word.len())];
            let (len, id) = (1..=rest.len().min(self.longest_piece))
                .rev()
                .find_map(|len| Some((len, *pieces.get(&rest[..len])?)))?;
            ids.push(id);
            rest = &rest[len..];
        }
        Some(())
    }
}
