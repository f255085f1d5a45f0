//! Tokens with their places in a text: whole encodings, decoding, and chunks.

use std::ops::Range;

use tokenizers::Encoding;

use super::library::guarded;
use super::{Keep, MAX_READ_BYTES, Tokenizer};
use crate::error::{Error, Result, require};

/// The `tokenizers` library takes about a hundred times a text's memory.
const MAX_ENCODED_BYTES: usize = 4 << 20;

/// One token of [`Tokenizer::encode`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// The token's id, which is its row among the model's word embeddings.
    pub id: u32,
    /// The whole characters of the text that it came from, in bytes. Tokens that share a character overlap. `None`
    /// for the special tokens that go around a text.
    #[doc(alias = "offsets")]
    pub bytes: Option<Range<usize>>,
}

impl Tokenizer {
    /// Every token of a text, with no truncation, inside the special tokens that the model expects.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] for over 4 MiB. [`chunks`](Self::chunks) takes a text of any length.
    pub fn encode(&self, text: &str) -> Result<Vec<Token>> {
        require!(
            text.len() <= MAX_ENCODED_BYTES,
            "the text has {} bytes, and 4 MiB can be encoded at once",
            text.len()
        );
        let encoding = self.with_offsets(text)?;
        let own = encoding.get_ids().iter().zip(encoding.get_offsets());
        let special = |id| Token { id, bytes: None };
        let [opening, closing] = self.single.ends();
        let own = own.map(|(&id, &(start, end))| Token { id, bytes: Some(start..end) });
        Ok(opening.into_iter().map(special).chain(own).chain(closing.into_iter().map(special)).collect())
    }

    /// The text that these ids spell, less what the tokenizer discards, such as case.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] for an id that the vocabulary lacks.
    pub fn decode(&self, ids: &[u32], skip_special: bool) -> Result<String> {
        if let Some(id) = ids.iter().find(|&&id| self.piece(id).is_none()) {
            return Err(Error::InvalidInput(format!("the vocabulary has no token {id}")));
        }
        guarded(|| self.library.decode(ids, skip_special))
            .map_err(|why| Error::InvalidInput(format!("cannot decode: {why}")))
    }

    /// A token as the vocabulary spells it, such as `##ing`.
    #[doc(alias = "id_to_token")]
    pub fn piece(&self, id: u32) -> Option<String> {
        self.library.id_to_token(id)
    }

    /// Splits a text into ranges of bytes that cover it, each of which the model reads as at most `tokens` tokens,
    /// special ones included. Leave room in that for any prompt.
    ///
    /// Each chunk starts within the last `overlap` tokens of the one before. Cuts fall between words, unless that would
    /// waste half of a chunk or all of its overlap. An empty text has no chunks.
    ///
    /// # Errors
    /// [`Error::InvalidInput`] if the overlap and the special tokens leave no room, or one character needs more.
    pub fn chunks(&self, text: &str, tokens: usize, overlap: usize) -> Result<Vec<Range<usize>>> {
        let specials = self.single.specials();
        let room = tokens.saturating_sub(specials);
        require!(
            overlap < room,
            "chunks of {tokens} tokens cannot hold {specials} special ones and {overlap} shared ones"
        );
        let (mut chunks, mut start) = (Vec::<Range<usize>>::new(), 0);
        while start < text.len() && chunks.last().is_none_or(|last| last.end < text.len()) {
            let [len, step] = self.first_chunk(&text[start..], room, overlap)?;
            // A chunk that ends within the previous one is left out, and only moves `start` on.
            if chunks.last().is_none_or(|last| last.end < start + len) {
                chunks.push(start..start + len);
            }
            start += step;
        }
        Ok(chunks)
    }

    /// The first chunk's length, and the offset at which the second starts, in bytes.
    fn first_chunk(&self, text: &str, room: usize, overlap: usize) -> Result<[usize; 2]> {
        let mut bytes = room.saturating_mul(6).clamp(16, MAX_READ_BYTES);
        let encoding = loop {
            let window = Keep::Start.text(text, bytes);
            let encoding = self.with_offsets(window)?;
            if encoding.len() > room {
                break encoding;
            }
            if window.len() == text.len() || bytes == MAX_READ_BYTES {
                return Ok([window.len(); 2]);
            }
            bytes = (2 * bytes).min(MAX_READ_BYTES);
        };
        let start_of = |token: usize| encoding.get_offsets()[token].0;
        let starts_word = |&token: &usize| {
            let (before, after) = text.split_at(start_of(token));
            before.ends_with(char::is_whitespace) || after.starts_with(char::is_whitespace)
        };
        let between_words = (room / 2 + 1..=room).rev().filter(starts_word);
        // A cut can change the tokens before it, so each is counted again.
        for end in between_words.chain((1..=room).rev()).filter(|&end| start_of(end) > 0) {
            if self.with_offsets(&text[..start_of(end)])?.len() <= room {
                let shared = || (end.saturating_sub(overlap)..end).filter(|&token| start_of(token) > 0);
                let next = shared().find(starts_word).or(shared().next()).unwrap_or(end);
                return Ok([start_of(end), start_of(next).min(start_of(end))]);
            }
        }
        Err(Error::InvalidInput(format!("one character of the text needs more than a chunk's {room} tokens")))
    }

    fn with_offsets(&self, text: &str) -> Result<Encoding> {
        guarded(|| self.library.encode(text, false))
            .map_err(|why| Error::InvalidInput(format!("the text cannot be tokenised: {why}")))
    }
}
