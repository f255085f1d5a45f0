//! Seeded data of the kinds that strain a codec.

use fastrand::Rng;

pub type Kind = fn(&mut Rng, usize) -> Vec<u8>;
pub const KINDS: [Kind; 7] = [text, noise, run, skewed, short_matches, echoes, mixed];

pub fn text(rng: &mut Rng, len: usize) -> Vec<u8> {
    let words: Vec<String> =
        (0..512).map(|_| (0..rng.usize(1..12)).map(|_| rng.lowercase()).collect::<String>() + " ").collect();
    let word = || {
        let common = 1 << rng.usize(1..10);
        words[rng.usize(..common)].bytes()
    };
    std::iter::repeat_with(word).flatten().take(len).collect()
}

pub fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

pub fn run(rng: &mut Rng, len: usize) -> Vec<u8> {
    let period = 1 << rng.usize(..6);
    noise(rng, period + period / 3).into_iter().cycle().take(len).collect()
}

/// Counts that halve from one pair of values to the next, for a Huffman tree deeper than a code may be.
fn skewed(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|i| if i % 2 == 0 { rng.u32(..).trailing_zeros() as u8 } else { rng.u8(128..) }).collect()
}

/// The most sequences that a tile can have.
fn short_matches(rng: &mut Rng, len: usize) -> Vec<u8> {
    let words = noise(rng, 4 * 300);
    (0..len.div_ceil(4)).flat_map(|_| words.as_chunks::<4>().0[rng.usize(..300)]).take(len).collect()
}

/// Copies of every length from every distance, with literals between some.
fn echoes(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = noise(rng, 3);
    while bytes.len() < len {
        let [reach, most, literals] = [17, 11, 10].map(|bits| 1 << rng.usize(..bits));
        let distance = rng.usize(1..=bytes.len().min(reach));
        (0..rng.usize(3..4 + most)).for_each(|_| bytes.push(bytes[bytes.len() - distance]));
        bytes.extend((0..rng.usize(..literals) * usize::from(rng.bool())).map(|_| rng.u8(..)));
    }
    bytes.truncate(len);
    bytes
}

pub fn mixed(rng: &mut Rng, len: usize) -> Vec<u8> {
    let part = || {
        let len = (len / 3 + 1).min(200_000) >> rng.usize(..6);
        KINDS[rng.usize(..6)](rng, len + 1)
    };
    std::iter::repeat_with(part).flatten().take(len).collect()
}
