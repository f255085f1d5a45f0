//! WAV recordings.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use symphonia::core::errors::Error;
use symphonia::core::formats::FormatReader;
use symphonia::core::io::MediaSourceStream;
use symphonia::default::formats::WavReader;

/// Writing to a pipe, SoX declares this many bytes, rounded down to whole frames.
const UNKNOWN_BYTES: u64 = 0x7fff_f000;

pub struct Recording {
    /// At full scale, 1.
    pub samples: Vec<f32>,
    pub rate: u32,
}

/// One `channel`, counted from 0, or else the mean of them all, with a note.
pub fn read(path: &Path, channel: Option<usize>, notes: &mut Vec<String>) -> Result<Recording> {
    let mut attempt = || {
        let source = MediaSourceStream::new(Box::new(File::open(path)?), Default::default());
        let mut reader = WavReader::try_new(source, Default::default()).map_err(|error| match error {
            error if is_cut_off(&error) => anyhow!("the file is cut off in its header"),
            error => anyhow!("not a WAV file that can be read: {error}"),
        })?;
        let track = reader.tracks().first().context("it has no audio")?;
        let format = track.codec_params.as_ref().and_then(|codec| codec.audio()).context("it has no audio")?;
        let (declared, rate) = (track.num_frames, format.sample_rate.filter(|&rate| rate > 0));
        let channels = format.channels.as_ref().map_or(1, |channels| channels.count());
        let frame_bytes =
            channels as u64 * u64::from(format.bits_per_coded_sample.or(format.bits_per_sample).unwrap_or(0) / 8);
        let declared = declared.filter(|&frames| UNKNOWN_BYTES.checked_div(frame_bytes) != Some(frames));
        ensure!(channel.is_none_or(|channel| channel < channels), "its last channel is {}", channels - 1);
        let decoder = symphonia::default::get_codecs().make_audio_decoder(format, &Default::default());
        let mut decoder = decoder.context("its samples are compressed; save them as PCM or float")?;

        let (mut samples, mut frames) = (Vec::new(), Vec::<f32>::new());
        // A file that was written to a pipe declares no length, and simply ends.
        while let Some(packet) = reader.next_packet().or_else(|e| if is_cut_off(&e) { Ok(None) } else { Err(e) })? {
            decoder.decode(&packet)?.copy_to_vec_interleaved(&mut frames);
            let mix = |frame: &[f32]| channel.map_or_else(|| frame.iter().sum::<f32>() / channels as f32, |c| frame[c]);
            samples.extend(frames.chunks_exact(channels).map(mix));
        }
        let (read, declared) = (samples.len(), declared.unwrap_or(0));
        ensure!(read as u64 >= declared, "the file is cut off after {read} of its {declared} samples");
        if channels > 1 && channel.is_none() {
            notes.push(format!("{}: took the mean of {channels} channels; --channel picks one", path.display()));
        }
        Ok(Recording { samples, rate: rate.context("its sample rate is zero")? })
    };
    attempt().with_context(|| path.display().to_string())
}

fn is_cut_off(error: &Error) -> bool {
    matches!(error, Error::IoError(error) if error.kind() == ErrorKind::UnexpectedEof)
}
