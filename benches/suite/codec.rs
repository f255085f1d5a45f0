//! Compression: on the device, and from file to file.

use std::fs::{self, File};
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Instant;

use warpline::codec::{self, Codec, Compressed, Decoder, Encoder, Format, TILE_BYTES};
use warpline::{Result, Stream, Tensor};

use crate::harness::{Amount, Suite, record};

#[path = "../../src/bin/warpline/read_ahead.rs"]
mod read_ahead;
#[path = "../../src/bin/warpline/write_behind.rs"]
mod write_behind;
use read_ahead::copy_reading_ahead;
use write_behind::write_behind;

/// What a host thread takes at a time.
const PART_BYTES: usize = 64 * TILE_BYTES;

pub fn run(suite: &mut Suite) -> Result<()> {
    let Some(folder) = std::env::var_os("WARPLINE_CORPUS").map(PathBuf::from) else {
        eprintln!("skipped the codecs: WARPLINE_CORPUS is not set");
        return Ok(());
    };
    let len = fs::metadata(folder.join("source")).expect("WARPLINE_CORPUS").len() as usize;
    for kind in ["source", "binary", "noise"].into_iter().take(if suite.is_brief { 1 } else { 3 }) {
        for (name, codec) in [("gdeflate", Codec::GDeflate), ("lz4", Codec::Lz4)] {
            let mut checked = None;
            let mut prepare =
                |stream: &Stream| checked.get_or_insert_with(|| round_trip(stream, codec, &folder.join(kind))).clone();
            suite.on_device(&format!("{name} compress {kind}"), Amount::Bytes(len), |stream| {
                let (plain, packed) = prepare(stream)?;
                record(
                    stream,
                    &format!("{name} size {kind}"),
                    "times less",
                    Some(len as f64),
                    packed.bytes.len() as f64,
                    0.0,
                );
                Ok(move |stream: &Stream| codec::compress(stream, codec, &plain).wait())
            })?;
            suite.on_device(&format!("{name} decompress {kind}"), Amount::Bytes(len), |stream| {
                let (packed, mut plain) = (prepare(stream)?.1, stream.empty::<u8>([len])?);
                Ok(move |stream: &Stream| {
                    Ok(codec::decompress(stream, codec, &packed.bytes, &packed.chunks, &mut plain))
                })
            })?;
        }
    }
    if suite.is_brief { Ok(()) } else { files(suite, &folder, len) }
}

fn round_trip(stream: &Stream, codec: Codec, path: &Path) -> Result<(Tensor<u8>, Compressed)> {
    let bytes = fs::read(path).expect("WARPLINE_CORPUS");
    let (plain, mut back) = (stream.upload(&bytes, [bytes.len()])?, stream.zeros::<u8>([bytes.len()])?);
    let packed = codec::compress(stream, codec, &plain).wait()?;
    codec::decompress(stream, codec, &packed.bytes, &packed.chunks, &mut back).wait()?;
    assert!(stream.download(&back).wait()? == bytes);
    Ok((plain, packed))
}

type Convert<'a> = &'a dyn Fn(File, File) -> io::Result<()>;

/// Through the page cache, by the host's clock.
fn files(suite: &mut Suite, folder: &Path, len: usize) -> Result<()> {
    let engine = &suite.stream.engine().clone();
    let compress: Convert = &|input, output| {
        write_behind(output, |output| {
            let mut encoder = Encoder::new(engine, Format::Lz4, output)?;
            copy_reading_ahead(input, &mut encoder)?;
            encoder.finish().map(drop)
        })
    };
    let decompress: Convert = &|input, output| {
        write_behind(output, |output| {
            let mut decoder = Decoder::new(engine, input, u64::MAX)?;
            while let len @ 1.. = output.write(decoder.fill_buf()?)? {
                decoder.consume(len);
            }
            Ok(())
        })
    };
    let convert = |how: Convert, from, to| {
        // The output is a new file. ext4 starts to write a truncated one to the disk when it is closed.
        let _ = fs::remove_file(folder.join(to));
        let start = Instant::now();
        File::open(folder.join(from)).and_then(|input| how(input, File::create_new(folder.join(to))?)).expect(to);
        start.elapsed()
    };
    let sides = [("", compress, decompress), (", on the host", &compress_on_host, &decompress_on_host)];
    // The host is a peer, and peers stand beside CUDA alone.
    for (suffix, pack, unpack) in sides.into_iter().take(if engine.info().capabilities.tier.is_some() { 2 } else { 1 })
    {
        for (verb, how, from, to) in [("compress", pack, "source", "packed"), ("decompress", unpack, "packed", "back")]
        {
            suite.timed(&format!("lz4 {verb} file to file{suffix}"), Amount::Bytes(len), |_| {
                convert(pack, "source", "packed");
                convert(unpack, "packed", "back");
                assert!(fs::read(folder.join("back")).ok() == fs::read(folder.join("source")).ok());
                Ok(move |_: &Stream, count| Ok((0..count).map(|_| convert(how, from, to)).sum()))
            })?;
        }
    }
    Ok(())
}

/// Each part is a frame like ours, after its length, so that parts decode apart.
fn compress_on_host(mut input: File, output: File) -> io::Result<()> {
    let next = || Some(read(&mut input, PART_BYTES)).filter(|part| !part.is_empty());
    on_every_core(std::iter::from_fn(next), output, |part| {
        let mut encoder = lz4::EncoderBuilder::new()
            .block_mode(lz4::BlockMode::Independent)
            .block_checksum(lz4::liblz4::BlockChecksum::NoBlockChecksum)
            .build(vec![0; 4])?;
        encoder.write_all(part)?;
        let (mut frame, finished) = encoder.finish();
        let len = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&len.to_le_bytes());
        finished.map(|()| frame)
    })
}

fn decompress_on_host(mut input: File, output: File) -> io::Result<()> {
    let next = || read(&mut input, 4).try_into().ok().map(|len| read(&mut input, u32::from_le_bytes(len) as usize));
    on_every_core(std::iter::from_fn(next), output, |frame| Ok(read(lz4::Decoder::new(frame)?, PART_BYTES)))
}

fn read(input: impl Read, most: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(most);
    input.take(most as u64).read_to_end(&mut bytes).map(|_| bytes).expect("a part")
}

/// One thread reads, one writes in order, and each part in between has a thread of its own.
fn on_every_core(
    parts: impl Iterator<Item = Vec<u8>> + Send,
    mut output: File,
    convert: fn(&[u8]) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    let (sender, workers) = mpsc::sync_channel(std::thread::available_parallelism()?.get());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            parts.map(|part| std::thread::spawn(move || convert(&part))).try_for_each(|worker| sender.send(worker))
        });
        workers.into_iter().try_for_each(|worker| output.write_all(&worker.join().expect("a worker")?))
    })
}
