//! The special tokens around a text or a pair.

use tokenizers::{Encoding, Token, Tokenizer};

use super::Keep;

/// Stand-ins for the two texts, past any vocabulary.
const PARTS: [u32; 2] = [u32::MAX - 1, u32::MAX];

/// The special tokens' ids and the texts' stand-ins, in order, each with its token type.
pub struct Template(Vec<(u32, u32)>);

impl Template {
    /// Found by having the tokenizer's own post-processor wrap the stand-ins.
    pub fn of(library: &Tokenizer, is_pair: bool, has_types: bool) -> tokenizers::Result<Self> {
        let part = |i: usize| Encoding::from_tokens(vec![Token::new(PARTS[i], String::new(), (0, 0))], i as u32);
        let wrapped = library.post_process(part(0), is_pair.then(|| part(1)), true)?;
        let ids = wrapped.get_ids();
        if PARTS.iter().any(|part| ids.iter().filter(|&id| id == part).count() > 1) || !ids.contains(&PARTS[0]) {
            return Err("its template repeats a text, or has none".into());
        }
        let types = wrapped.get_type_ids().iter().map(|&kind| if has_types { kind } else { 0 });
        Ok(Self(ids.iter().copied().zip(types).collect()))
    }

    /// A template for one text between a fixed opening and a fixed closing.
    pub fn between(library: &Tokenizer, opening: &str, closing: &str) -> tokenizers::Result<Self> {
        let [opening, closing] = [opening, closing].map(|text| library.encode_fast(text, false));
        Ok(Self([opening?.get_ids(), &PARTS[..1], closing?.get_ids()].concat().into_iter().map(|id| (id, 0)).collect()))
    }

    pub fn specials(&self) -> usize {
        self.0.iter().filter(|(id, _)| !PARTS.contains(id)).count()
    }

    /// The special tokens before the first text, and after the last.
    pub fn ends(&self) -> [Vec<u32>; 2] {
        let is_part = |(id, _): &(u32, u32)| PARTS.contains(id);
        let ids = |run: Option<&[(u32, u32)]>| run.into_iter().flatten().map(|(id, _)| *id).collect();
        [ids(self.0.split(is_part).next()), ids(self.0.rsplit(is_part).next())]
    }

    /// The whole sequence, with at most `room` tokens of the parts.
    pub fn fill<'a>(
        &'a self,
        parts: [&'a [u32]; 2],
        room: usize,
        keep: Keep,
    ) -> impl Iterator<Item = (u32, u32)> + Clone {
        let lens = longest_first(parts.map(<[u32]>::len), room);
        self.0.iter().flat_map(move |(id, kind)| {
            let part = PARTS.iter().position(|part| part == id).map(|i| keep.ids(parts[i], lens[i]));
            part.unwrap_or(std::slice::from_ref(id)).iter().map(|&id| (id, *kind))
        })
    }
}

/// The lengths of a pair after `longest_first` truncation: the longer text is cut until both are level, and then both
/// are cut. If `room` is odd, the spare token goes to the longer text, or to the second of two equal ones.
fn longest_first([first, second]: [usize; 2], room: usize) -> [usize; 2] {
    let shorter = first.min(second).min(room / 2);
    let longer = first.max(second).min(room - shorter);
    if first > second { [longer, shorter] } else { [shorter, longer] }
}
