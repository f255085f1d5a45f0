//! Token sequences end to end, as the kernels read them.

/// A token's type lies above its position.
pub const TYPE_SHIFT: u32 = 24;

#[derive(Default)]
pub struct Sequences {
    /// Each token's id, then its position and type.
    pub tokens: Vec<[u32; 2]>,
    pub extents: Vec<Extent>,
}

#[derive(Clone, Copy)]
pub struct Extent {
    pub len: usize,
    /// The leading tokens that pooling leaves out.
    pub skip: usize,
}

/// How a model numbers its tokens.
#[derive(Clone, Copy, Debug)]
pub struct Numbering {
    pub words: usize,
    pub types: usize,
    /// RoBERTa's positions start after this id, which takes none itself.
    pub padding: Option<u32>,
}

impl Sequences {
    /// Adds a sequence of ids with their types.
    pub fn push(&mut self, numbering: Numbering, tokens: impl Iterator<Item = (u32, u32)>, skip: usize) {
        let (start, mut next) = (self.tokens.len(), numbering.padding.map_or(0, |padding| padding + 1));
        self.tokens.extend(tokens.map(|(id, kind)| {
            let is_padding = Some(id) == numbering.padding;
            let position = if is_padding { id } else { next };
            next += u32::from(!is_padding);
            [id, position | kind.min(numbering.types as u32 - 1) << TYPE_SHIFT]
        }));
        self.extents.push(Extent { len: self.tokens.len() - start, skip });
    }
}
