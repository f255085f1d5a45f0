//! `warpline compress` and `decompress`.

use std::fs;
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fastrand::Rng;
use warpline::codec::TILE_BYTES;

use super::{batch_tiles, data, reference};
use crate::runtime::cli::Folder;
use crate::support::{Outcome, Target, cases, finish, skip_unless, succeed};

cases![
    files_round_trip_with_a_closing_line,
    the_lz4_tool_agrees,
    a_failure_leaves_every_file_as_it_was,
    an_interruption_leaves_no_file,
    a_failed_write_does_not_wait_for_a_silent_pipe,
    pipes_round_trip,
    pipes_cross_4_gib_in_bounded_memory,
];

fn errors(folder: &Folder, line: &str, succeeds: bool) -> Outcome<String> {
    let output = finish(&mut folder.command(line))?;
    let text = String::from_utf8(output.stderr)?;
    assert_eq!(output.status.code(), Some(i32::from(!succeeds)), "{line}: {text}");
    Ok(text)
}

fn files_round_trip_with_a_closing_line(target: &Target) -> Outcome {
    let (folder, plain) = (Folder::new(target)?, data::text(&mut Rng::with_seed(97), 70_000));
    folder.save("plain", &plain)?;
    for (flag, start) in [("", &b"\x89WLA"[..]), (" --format gdeflate", b"\x04\xfb"), (" --format lz4", b"\x04\x22")] {
        let closing = errors(&folder, &format!("compress plain -o packed{flag}"), true)?;
        let packed = fs::read(folder.path().join("packed"))?;
        assert!(packed.starts_with(start));
        let figures = format!("70000 bytes, {} compressed: ratio {:.2}, ", packed.len(), 7e4 / packed.len() as f64);
        for text in [closing, errors(&folder, "decompress packed -o back", true)?] {
            assert!(text.lines().last().unwrap().starts_with(&figures) && !text.contains("host"), "{text}");
        }
        assert!(fs::read(folder.path().join("back"))? == plain);
    }
    folder.save("linked", &reference::write_frame(&mut lz4::EncoderBuilder::new(), &plain))?;
    assert!(errors(&folder, "decompress linked -o back", true)?.contains("the host decoded"));
    Ok(())
}

fn the_lz4_tool_agrees(target: &Target) -> Outcome {
    skip_unless(Command::new("lz4").arg("-V").output().is_ok(), "the lz4 tool is not installed")?;
    let (folder, plain) = (Folder::new(target)?, data::mixed(&mut Rng::with_seed(98), 300_000));
    let lz4 = |line: &str| finish(Command::new("lz4").current_dir(folder.path()).args(line.split(' ')));
    folder.save("plain", &plain)?;
    succeed(&mut folder.command("compress plain -o ours.lz4 --format lz4"))?;
    assert!(lz4("-dc ours.lz4")?.stdout == plain);

    let mut frames = Vec::new();
    for flags in ["-1", "-l", "-9 -B4 -BD -BX", "-B5 --content-size --no-frame-crc", "-B1000"] {
        frames.extend(lz4(&format!("{flags} -c plain"))?.stdout);
    }
    folder.save("theirs.lz4", &frames)?;
    assert!(finish(&mut folder.command("decompress theirs.lz4 -o -"))?.stdout == plain.repeat(5));
    Ok(())
}

fn a_failure_leaves_every_file_as_it_was(target: &Target) -> Outcome {
    let (folder, sample) = (Folder::new(target)?, include_bytes!("sample-v1.wla"));
    let zeros = reference::write_frame(&mut lz4::EncoderBuilder::new(), &vec![0; 40 << 20]);
    let files: [(&str, &[u8]); 5] = [
        ("cut", &sample[..sample.len() - 99]),
        ("whole", sample),
        ("empty", b""),
        ("old", b"old text"),
        ("zeros", &zeros),
    ];
    files.iter().try_for_each(|(name, bytes)| folder.save(name, bytes))?;
    fs::File::create(folder.path().join("huge"))?.set_len(5 << 30)?;
    for (line, cause) in [
        ("decompress cut -o old", "tile 2 is cut short"),
        ("decompress whole -o new --limit 70000", "limit of 70000"),
        ("decompress old -o new", "not a Warpline archive"),
        ("decompress empty -o new", "is empty"),
        ("compress old -o ./old", "also the output"),
        ("compress missing -o new", "cannot read missing"),
        ("compress . -o new", "folder"),
        ("compress old -o no/new", "cannot write no/new"),
        ("compress huge -o new --format gdeflate", "4 GiB"),
    ] {
        let text = errors(&folder, line, false)?;
        assert!(text.contains(cause) && text.lines().count() == 1, "{line}: {text}");
    }
    if cfg!(target_os = "linux") {
        // The second is more than can wait to be written.
        for line in ["decompress whole -o /dev/full", "decompress zeros -o /dev/full"] {
            assert!(errors(&folder, line, false)?.contains("No space left"), "{line}");
        }
    }
    assert!(files.iter().all(|(name, bytes)| fs::read(folder.path().join(name)).unwrap() == *bytes));
    assert_eq!(fs::read_dir(folder.path())?.count(), files.len() + 1);
    Ok(())
}

fn an_interruption_leaves_no_file(target: &Target) -> Outcome {
    let folder = Folder::new(target)?;
    let mut child = folder.command("compress - -o out").stdin(Stdio::piped()).spawn()?;
    // This is more than a pipe holds, so the child is at work when it returns.
    let mut input = child.stdin.take().unwrap();
    input.write_all(&[1; 500_000])?;
    assert_eq!(fs::read_dir(folder.path())?.count(), 1);
    succeed(Command::new("sh").args(["-c", &format!("kill {}", child.id())]))?;
    let start = Instant::now();
    while child.try_wait()?.is_none() && start.elapsed() < Duration::from_secs(20) {
        std::thread::sleep(Duration::from_millis(10));
    }
    drop(input);
    assert_eq!((child.wait()?.code(), fs::read_dir(folder.path())?.count()), (Some(130), 0));
    Ok(())
}

fn a_failed_write_does_not_wait_for_a_silent_pipe(target: &Target) -> Outcome {
    let (folder, batch) = (Folder::new(target)?, batch_tiles(target.open()?) * TILE_BYTES);
    let mut child = folder.command("compress - -o -").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    drop(child.stdout.take());
    // The child may end before it has taken all this. The pipe then stays open, and gives no more.
    let mut input = child.stdin.take().unwrap();
    let _ = input.write_all(&data::noise(&mut Rng::with_seed(92), batch).repeat(6));
    let start = Instant::now();
    while child.try_wait()?.is_none() && start.elapsed() < Duration::from_secs(120) {
        std::thread::sleep(Duration::from_millis(10));
    }
    let has_ended = child.try_wait()?.is_some();
    drop(input);
    child.wait()?;
    assert!(has_ended);
    Ok(())
}

/// Sends numbered copies of a part through both commands, and gives the most KiB that either held.
fn through_pipes(target: &Target, part_bytes: usize, parts: usize) -> Outcome<u64> {
    let (folder, mut part) = (Folder::new(target)?, data::mixed(&mut Rng::with_seed(99), part_bytes));
    let start =
        |line, input: Stdio| folder.command(line).stdin(input).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut packer = start("compress - -o -", Stdio::piped())?;
    let mut unpacker = start("decompress - -o -", packer.stdout.take().unwrap().into())?;
    let (mut input, mut output, mut sent) =
        (packer.stdin.take().unwrap(), unpacker.stdout.take().unwrap(), part.clone());
    let ids = [packer.id(), unpacker.id()];
    let sender = std::thread::spawn(move || {
        for number in 0..parts as u64 {
            sent[..8].copy_from_slice(&number.to_le_bytes());
            input.write_all(&sent).unwrap();
        }
        // Both still wait for the end.
        ids.map(|id| fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default()).concat()
    });
    let mut got = vec![0; part_bytes];
    for number in 0..parts as u64 {
        part[..8].copy_from_slice(&number.to_le_bytes());
        output.read_exact(&mut got)?;
        assert!(got == part, "part {number}");
    }
    assert!(output.read(&mut got)? == 0 && packer.wait()?.success() && unpacker.wait()?.success());
    let status = sender.join().unwrap();
    let peaks =
        status.lines().filter_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
    Ok(peaks.max().unwrap_or(0))
}

fn pipes_round_trip(target: &Target) -> Outcome {
    through_pipes(target, 50_001, 3).map(drop)
}

fn pipes_cross_4_gib_in_bounded_memory(target: &Target) -> Outcome {
    skip_unless(!target.open()?.info().software, "5 GiB takes too long on a software adapter")?;
    let peak = through_pipes(target, (5 << 20) + 1, 1024)?;
    skip_unless(peak > 0, "the data came back whole, but this host does not report peak memory")?;
    assert!(peak < 512 << 10, "{peak} KiB");
    Ok(())
}
