//! What the command line does to the files that it names.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::process::Command;

use super::cli::{Folder, ROWS, bytes, npy};
use crate::support::{Outcome, Target, cases, finish, skip_unless, succeed};

cases![
    two_names_for_one_file_are_refused,
    a_failed_command_replaces_no_output,
    a_dash_is_a_standard_stream,
    a_suffix_is_honoured_or_warned_of,
    closed_streams_are_no_panic,
    an_existing_output_is_treated_as_by_cp,
    another_users_output_is_treated_as_by_cp,
];

/// With `a.npy`, which holds 1 to 6, and `old.npy`, which is no array.
fn prepared(target: &Target) -> Outcome<Folder<'_>> {
    let folder = Folder::new(target)?;
    folder.save("a.npy", &npy("<f4", false, "(6,)", &bytes(ROWS, f32::to_le_bytes)))?;
    folder.save("old.npy", b"old")?;
    Ok(folder)
}

/// Checks that the command fails with one line, and leaves the folder as it was.
fn assert_refused(folder: &Folder, command: &mut Command, words: &str) -> Outcome {
    let contents = || -> io::Result<BTreeMap<OsString, _>> {
        fs::read_dir(folder.path())?
            .map(|entry| entry.map(|file| (file.file_name(), fs::read(file.path()).ok())))
            .collect()
    };
    let (before, output) = (contents()?, command.output()?);
    let message = String::from_utf8(output.stderr)?;
    let is_one_line = output.status.code() == Some(1) && message.lines().count() == 1;
    assert!(is_one_line && message.contains(words), "{command:?}: {message}");
    assert!(contents()? == before, "{command:?} changed the folder");
    Ok(())
}

fn two_names_for_one_file_are_refused(target: &Target) -> Outcome {
    let folder = prepared(target)?;
    let path = |name: &str| folder.path().join(name);
    fs::hard_link(path("a.npy"), path("hard-a"))?;
    fs::hard_link(path("old.npy"), path("hard-old"))?;
    folder.save("config.json", b"{}")?;
    let mut cases = vec![
        ("op sum a.npy -o new --profile a.npy", "also the output"),
        ("op sum a.npy -o new --profile hard-a", "also the output"),
        ("peaks a.npy --profile ./a.npy", "also the output"),
        ("compress a.npy -o hard-a", "also the output"),
        ("embed a.npy -o hard-a --model .", "also the output"),
        ("embed a.npy -o new --model . --profile config.json", "also the output"),
        ("op sum a.npy -o new --profile new", "same file"),
        ("decompress a.npy -o old.npy --profile hard-old", "same file"),
        ("op topk a.npy -o new --indices ./new", "same file"),
        ("op topk a.npy -o old.npy --indices hard-old", "same file"),
        ("op sum a.npy -o - --profile -", "same file"),
        ("info --profile -", "same file"),
    ];
    #[cfg(unix)]
    for (link, to) in [("soft-a", "a.npy"), ("dangling", "new"), ("here", ".")] {
        std::os::unix::fs::symlink(to, path(link))?;
    }
    if cfg!(unix) {
        cases.push(("op sum soft-a -o new --profile a.npy", "also the output"));
        cases.push(("op topk a.npy -o new --indices dangling", "same file"));
        cases.push(("op topk a.npy -o new --indices here/new", "same file"));
    }
    cases.into_iter().try_for_each(|(line, words)| assert_refused(&folder, &mut folder.command(line), words))?;

    assert_refused(
        &folder,
        folder.command("compress - -o a.npy").stdin(File::open(path("a.npy"))?),
        "also the output",
    )?;
    let appended = File::options().append(true).open(path("a.npy"))?;
    assert_refused(&folder, folder.command("compress a.npy -o -").stdout(appended), "also the output")
}

fn a_failed_command_replaces_no_output(target: &Target) -> Outcome {
    skip_unless(cfg!(target_os = "linux"), "it needs /dev/full")?;
    let folder = prepared(target)?;
    assert_refused(&folder, &mut folder.command("op topk a.npy -o old.npy --indices /dev/full"), "No space left")?;
    skip_unless(target.open()?.info().capabilities.timestamps, "the rest needs timestamps")?;
    ["op sum a.npy -o old.npy --profile /dev/full", "compress a.npy -o old.npy --profile /dev/full"]
        .into_iter()
        .try_for_each(|line| assert_refused(&folder, &mut folder.command(line), "No space left"))
}

fn a_dash_is_a_standard_stream(target: &Target) -> Outcome {
    let folder = prepared(target)?;
    for (line, wanted) in [("op topk - -k 1 -o -", 6.0), ("op topk - -k 1 -o old.npy --indices -", 5.0)] {
        folder
            .save("printed", &folder.command(line).stdin(File::open(folder.path().join("a.npy"))?).output()?.stdout)?;
        assert_eq!(folder.load("printed")?.2, [wanted], "{line}");
    }
    if target.open()?.info().capabilities.timestamps {
        assert!(succeed(&mut folder.command("op sum a.npy -o old.npy --profile -"))?.contains("traceEvents"));
    }
    assert!(!folder.path().join("-").exists());
    Ok(())
}

fn a_suffix_is_honoured_or_warned_of(target: &Target) -> Outcome {
    let folder = prepared(target)?;
    let cases: [(&str, &str, &[u8], &str); 6] = [
        ("compress a.npy", "t.LZ4", b"\x04\x22", ""),
        ("compress a.npy", "t.gdeflate", b"\x04\xfb", ""),
        ("compress a.npy --format archive", "t.lz4", b"\x89WLA", "in the .wla format, not .lz4"),
        ("compress a.npy", "t.gz", b"\x89WLA", "in the .wla format, not .gz"),
        ("op sum a.npy", "t.csv", b"\x93NUMPY", "in the .npy format, not .csv"),
        ("op sum a.npy", "t.out", b"\x93NUMPY", ""),
    ];
    for (line, name, signature, words) in cases {
        let said = folder.warnings(&format!("{line} -o {name}"))?;
        assert!(said.contains(words) && said.is_empty() == words.is_empty(), "{name}: {said}");
        assert!(fs::read(folder.path().join(name))?.starts_with(signature), "{name}");
    }
    Ok(())
}

fn closed_streams_are_no_panic(target: &Target) -> Outcome {
    let (folder, closed) = (prepared(target)?, || io::pipe().map(|(_, writer)| writer));
    let has_timestamps = target.open()?.info().capabilities.timestamps;
    let cases = [
        ("compress a.npy -o packed", 0),
        ("op sum a.npy -o sum.csv --profile trace.json", i32::from(!has_timestamps)),
        ("peaks a.npy", 0),
        ("op sum absent.npy -o new", 1),
        ("op sum a.npy -o -", 1),
        ("info", 1),
        ("check", 1),
        ("op sum", 2),
    ];
    for (line, status) in cases {
        assert_eq!(folder.command(line).stdout(closed()?).stderr(closed()?).status()?.code(), Some(status), "{line}");
    }
    assert!(finish(&mut folder.command("decompress packed -o -"))?.stdout == fs::read(folder.path().join("a.npy"))?);
    Ok(())
}

#[cfg(not(unix))]
fn an_existing_output_is_treated_as_by_cp(target: &Target) -> Outcome {
    let folder = prepared(target)?;
    let mut permissions = fs::metadata(folder.path().join("old.npy"))?.permissions();
    permissions.set_readonly(true);
    fs::set_permissions(folder.path().join("old.npy"), permissions)?;
    assert_refused(&folder, &mut folder.command("op sum a.npy -o old.npy"), "cannot write old.npy")
}

#[cfg(not(unix))]
fn another_users_output_is_treated_as_by_cp(_: &Target) -> Outcome {
    skip_unless(false, "files have no Unix owner here")
}

#[cfg(unix)]
use unix::{an_existing_output_is_treated_as_by_cp, another_users_output_is_treated_as_by_cp};

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
    use std::os::unix::process::CommandExt;

    use super::*;

    const NOBODY: u32 = 65_534;

    pub fn an_existing_output_is_treated_as_by_cp(target: &Target) -> Outcome {
        let folder = prepared(target)?;
        let (old, link) = (folder.path().join("old.npy"), folder.path().join("link.npy"));
        symlink("old.npy", &link)?;
        for (before, after) in [(0o664, 0o664), (0o600, 0o600), (0o6777, 0o777), (0o444, 0o444)] {
            folder.save("old.npy", b"old")?;
            fs::set_permissions(&old, PermissionsExt::from_mode(before))?;
            // Root may write to a read-only file.
            if File::options().write(true).open(&old).is_err() {
                assert_refused(&folder, &mut folder.command("op sum a.npy -o link.npy"), "Permission denied")?;
            } else {
                succeed(&mut folder.command("op sum a.npy -o link.npy"))?;
                assert_eq!(folder.load("old.npy")?.2, [21.0]);
            }
            assert!(link.is_symlink() && fs::metadata(&old)?.mode() & 0o7777 == after, "mode {before:o}");
        }
        Ok(())
    }

    pub fn another_users_output_is_treated_as_by_cp(target: &Target) -> Outcome {
        let folder = prepared(target)?;
        let old = folder.path().join("old.npy");
        skip_unless(fs::metadata(&old)?.uid() == 0 && chown(&old, Some(NOBODY), None).is_ok(), "it needs root")?;
        // The other user may be unable to reach the build folder.
        let program = folder.path().join("warpline");
        let original = folder.command("info").get_program().to_owned();
        fs::hard_link(&original, &program).or_else(|_| fs::copy(&original, &program).map(drop))?;
        fs::set_permissions(folder.path().join("a.npy"), PermissionsExt::from_mode(0o644))?;

        // Who runs it, the folder's mode, the file's owner and mode, and whether it is written.
        let cases = [
            (0, 0o755, NOBODY, 0o4755, true),
            (NOBODY, 0o777, NOBODY, 0o444, false),
            (NOBODY, 0o777, 0, 0o644, false),
            (NOBODY, 0o1777, 0, 0o4777, true),
            (NOBODY, 0o755, NOBODY, 0o640, true),
        ];
        for (user, folder_mode, owner, mode, is_written) in cases {
            fs::set_permissions(folder.path(), PermissionsExt::from_mode(folder_mode))?;
            fs::remove_file(&old)?;
            folder.save("old.npy", &[b'x'; 1000])?;
            chown(&old, Some(owner), Some(owner))?;
            fs::set_permissions(&old, PermissionsExt::from_mode(mode))?;
            let mut command = Command::new(&program);
            command.args(folder.command("op sum a.npy -o old.npy").get_args()).current_dir(folder.path());
            let message = String::from_utf8(finish(command.uid(user).gid(user))?.stderr)?;
            let (now, case) = (fs::metadata(&old)?, format!("user {user}, owner {owner}, mode {mode:o}: {message}"));
            if is_written {
                skip_unless(user == 0 || !message.contains("is unavailable"), "the other user cannot open the device")?;
                assert!(now.len() < 1000 && folder.load("old.npy")?.2 == [21.0], "{case}");
            } else {
                assert!(now.len() == 1000 && message.contains("Permission denied"), "{case}");
            }
            assert_eq!((now.uid(), now.gid(), now.mode() & 0o7777), (owner, owner, mode & 0o777), "{case}");
        }
        let mut command = Command::new(&program);
        command.args(["op", "sum", "a.npy", "-o", "new.npy"]).current_dir(folder.path());
        let message = String::from_utf8(finish(command.uid(NOBODY).gid(NOBODY))?.stderr)?;
        assert!(message.ends_with("new.npy: Permission denied (os error 13)\n"), "{message}");
        Ok(())
    }
}
