//! WAV recordings, in RIFF, RF64 or BW64 files.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow, bail, ensure};
use audioadapter_sample::sample::{ALAW, BytesSample, F32_LE, F64_LE, I16_LE, I24_LE, I32_LE, MULAW, RawSample, U8};
use waveadapter::header::read_wav_header;
use waveadapter::{FmtChunk, WavError, WavParams};

use crate::input;

const INTEGERS: u16 = 1;
const FLOATS: u16 = 3;
const A_LAW: u16 = 6;
const MU_LAW: u16 = 7;
/// What a writer declares when it cannot go back to fill in the length: nothing, or nearly the most that a signed or
/// an unsigned field holds. SoX, for one, rounds 0x7fff_f000 down to whole frames.
const UNKNOWN_LENGTHS: [RangeInclusive<u64>; 4] =
    [0..=0, 0x7ffe_0000..=0x8000_0000, 0xffff_0000..=0xffff_ffff, i64::MAX as u64..=u64::MAX];

pub struct Recording {
    /// Scaled so that full scale is 1.
    pub samples: Vec<f32>,
    pub rate: u32,
}

/// Whether a file that starts with these bytes claims to be a recording.
pub fn has_signature(head: &[u8]) -> bool {
    [b"RIFF", b"RIFX", b"RF64", b"BW64"].iter().any(|signature| head.starts_with(*signature))
}

/// One `channel`, counted from 0, or else the mean of them all, with a note.
pub fn read(mut file: &File, channel: Option<usize>, note: &mut dyn FnMut(String)) -> Result<Recording> {
    let head = input::head(file, 12)?;
    let header = read_wav_header(file).map_err(|error| explain(error, &head))?;
    let (format, channels) = (&header.fmt, header.channels());
    let (decode, width) = decoder(format)?;
    ensure!(format.sample_rate > 0, "its sample rate is zero");
    ensure!(channel.is_none_or(|channel| channel < channels), "its last channel is {}", channels - 1);
    let frames = frames(&header, file.metadata()?.len())?;

    file.seek(SeekFrom::Start(header.data_offset))?;
    let mut reader = BufReader::with_capacity(1 << 16, file.take(frames * u64::from(format.block_align)));
    let (mut samples, mut frame) = (Vec::new(), vec![0; format.block_align.into()]);
    samples.try_reserve_exact(frames.try_into()?).with_context(|| format!("it holds {frames} samples"))?;
    while !reader.fill_buf()?.is_empty() {
        reader.read_exact(&mut frame)?;
        samples.push(match channel {
            Some(channel) => decode(&frame[channel * width..][..width]),
            None => frame.chunks_exact(width).map(decode).sum::<f32>() / channels as f32,
        });
    }

    if channels > 1 && channel.is_none() {
        note(format!("took the mean of {channels} channels; --channel picks one"));
    }
    // The specification puts such samples in the high bytes, and `arecord -f S24_LE` in the low ones.
    let bits = format.bits_per_sample;
    if bits > 0 && usize::from(bits.div_ceil(8)) < width {
        note(format!(
            "its {bits}-bit samples take {width} bytes each; if they are the low bits, magnitudes are too small"
        ));
    }
    Ok(Recording { samples, rate: format.sample_rate })
}

/// The library has one message for every file that is not its own, so the first bytes name the cause.
fn explain(error: WavError, head: &[u8]) -> anyhow::Error {
    let other = match head {
        [] => return anyhow!("the file is empty"),
        [b'R', b'I', b'F', b'X', ..] => "big-endian WAV (RIFX)",
        [b'r', b'i', b'f', b'f', ..] => "Sony Wave64",
        [b'F', b'O', b'R', b'M', ..] => "AIFF",
        [b'f', b'L', b'a', b'C', ..] => "FLAC",
        [b'O', b'g', b'g', b'S', ..] => "Ogg",
        [b'I', b'D', b'3', ..] => return anyhow!("not a WAV file: it starts with an ID3 tag, as an MP3 file does"),
        _ if !has_signature(head) || head.get(8..12).is_some_and(|form| form != b"WAVE") => {
            return anyhow!("not a WAV file");
        }
        _ => match error {
            WavError::Io(error) if error.kind() != ErrorKind::UnexpectedEof => return error.into(),
            WavError::InvalidHeader(fault) => return anyhow!("its header is cut off or damaged: {fault}"),
            _ => return anyhow!("the file is cut off in its header"),
        },
    };
    anyhow!("it is {other}, which is not supported; convert it to a little-endian WAV file of PCM or float samples")
}

type Decode = fn(&[u8]) -> f32;

/// Also gives the bytes of one sample. Those decide the type, since a sample of 12 or 20 bits is padded at its low end.
fn decoder(format: &FmtChunk) -> Result<(Decode, usize)> {
    /// An `f32` holds no more than the highest four bytes of a wider integer.
    fn high_bytes<S: BytesSample + RawSample>(bytes: &[u8]) -> f32 {
        S::from_slice(&bytes[bytes.len() - S::BYTES_PER_SAMPLE..]).to_scaled_float()
    }

    let FmtChunk { channels, block_align, bits_per_sample: bits, .. } = *format;
    // An extensible header's GUID starts with the plain format's code.
    let code = format.sub_format().map_or(format.format_code, |guid| u16::from_le_bytes([guid[0], guid[1]]));
    ensure!(
        matches!(code, INTEGERS | FLOATS | A_LAW | MU_LAW),
        "its samples are compressed, with format code {code:#x}; save them as PCM or float"
    );
    let width = block_align / channels;
    ensure!(
        block_align.is_multiple_of(channels) && width >= bits.div_ceil(8).max(1),
        "its header is inconsistent: {channels} channels of {bits} bits do not make a frame of {block_align} bytes"
    );
    let decode = match (code, width) {
        (INTEGERS, 1) => high_bytes::<U8>,
        (INTEGERS, 2) if bits > 8 => high_bytes::<I16_LE>,
        (INTEGERS, 3) if bits > 16 => high_bytes::<I24_LE>,
        (INTEGERS, 4..=8) if bits > 16 && (width == 4 || bits > 32) => high_bytes::<I32_LE>,
        (FLOATS, 4) => high_bytes::<F32_LE>,
        (FLOATS, 8) if bits == 64 => high_bytes::<F64_LE>,
        (A_LAW, 1) => high_bytes::<ALAW>,
        (MU_LAW, 1) => high_bytes::<MULAW>,
        _ => bail!("samples of {bits} bits in {width} bytes, with format code {code}, are not supported"),
    };
    Ok((decode, width.into()))
}

/// A recording that was written to a pipe declares no true length, and ends with the file.
fn frames(header: &WavParams, file_bytes: u64) -> Result<u64> {
    let frame_bytes = u64::from(header.fmt.block_align);
    let present = file_bytes.saturating_sub(header.data_offset) / frame_bytes;
    if header.chunks_after.is_empty() && UNKNOWN_LENGTHS.iter().any(|lengths| lengths.contains(&header.data_length)) {
        return Ok(present);
    }
    let declared = header.data_length / frame_bytes;
    ensure!(present >= declared, "the file is cut off after {present} of its {declared} samples");
    Ok(declared)
}
