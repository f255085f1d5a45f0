//! The command line, on files as NumPy writes them.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use warpline::{Complex, DType, f16};

use crate::support::{Outcome, Target, cases, finish, succeed};

cases![
    files_as_people_save_them_give_one_result,
    types_follow_numpy,
    data_operations_take_numpys_arguments,
    integer_totals_widen_as_in_numpy,
    narrowing_that_changes_values_is_said,
    nearest_gives_no_index_that_is_not_a_row,
    bad_input_gives_one_line_and_keeps_the_old_output,
];

/// The binary beside this one, as in a bundle, else where cargo built it.
pub fn warpline() -> Command {
    let beside = std::env::current_exe().unwrap().with_file_name("warpline");
    Command::new(if beside.is_file() { &beside } else { Path::new(env!("CARGO_BIN_EXE_warpline")) })
}

pub fn npy(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{:117}\n", format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}"));
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()
}

pub fn bytes<T, const N: usize>(values: [u8; 6], encode: impl Fn(T) -> [u8; N]) -> Vec<u8>
where
    T: From<u8>,
{
    values.into_iter().flat_map(|value| encode(value.into())).collect()
}

pub struct Folder<'a>(TempDir, &'a Target);

impl<'a> Folder<'a> {
    pub fn new(target: &'a Target) -> Outcome<Self> {
        Ok(Self(tempfile::tempdir()?, target))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn save(&self, name: &str, contents: &[u8]) -> Outcome {
        Ok(fs::write(self.0.path().join(name), contents)?)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = warpline();
        command.current_dir(&self.0).args(line.split(' ')).args(["--backend", &self.1.backend_name()]);
        command
    }

    /// Runs a command that must succeed, and gives its warnings, less the one that a software adapter always gets.
    pub fn warnings(&self, line: &str) -> Outcome<String> {
        let output = finish(&mut self.command(line))?;
        let text = String::from_utf8(output.stderr)?;
        assert!(output.status.success(), "{line}: {text}");
        Ok(text.lines().filter(|line| line.starts_with("warning: ") && !line.contains("software adapter")).collect())
    }

    pub fn op(&self, line: &str) -> Outcome<(String, Vec<u64>, Vec<f64>)> {
        succeed(&mut self.command(&format!("op {line} -o out.npy")))?;
        self.load("out.npy")
    }

    /// An array's type, shape and values.
    pub fn load(&self, name: &str) -> Outcome<(String, Vec<u64>, Vec<f64>)> {
        let file = npyz::NpyFile::new(fs::File::open(self.0.path().join(name))?)?;
        let (descr, shape) = (file.dtype().descr().replace(['\'', '<', '|'], ""), file.shape().to_vec());
        let values = match descr.as_str() {
            "f2" => file.into_vec::<f16>()?.into_iter().map(f64::from).collect(),
            "f4" => file.into_vec::<f32>()?.into_iter().map(f64::from).collect(),
            "i4" => file.into_vec::<i32>()?.into_iter().map(f64::from).collect(),
            "i8" => file.into_vec::<i64>()?.into_iter().map(|x| x as f64).collect(),
            "u8" => file.into_vec::<u64>()?.into_iter().map(|x| x as f64).collect(),
            "c8" => file.into_vec::<Complex<f32>>()?.into_iter().flat_map(|z| [z.re, z.im]).map(f64::from).collect(),
            "c16" => file.into_vec::<Complex<f64>>()?.into_iter().flat_map(|z| [z.re, z.im]).collect(),
            _ => file.into_vec()?,
        };
        Ok((descr, shape, values))
    }
}

pub const ROWS: [u8; 6] = [1, 2, 3, 4, 5, 6];

fn files_as_people_save_them_give_one_result(target: &Target) -> Outcome {
    let folder = Folder::new(target)?;
    let files = [
        npy("<f8", false, "(2, 3)", &bytes(ROWS, f64::to_le_bytes)),
        npy(">f4", true, "(2, 3)", &bytes([1, 4, 2, 5, 3, 6], f32::to_be_bytes)),
        npy("<i8", false, "(2, 3)", &bytes(ROWS, i64::to_le_bytes)),
        npy(">i2", false, "(2, 3)", &bytes(ROWS, i16::to_be_bytes)),
        npy("<u8", false, "(2, 3)", &bytes(ROWS, u64::to_le_bytes)),
        // Python 2 wrote its long integers so.
        npy("<f4", false, "(2L, 3L)", &bytes(ROWS, f32::to_le_bytes)),
    ];
    for file in files {
        folder.save("a.npy", &file)?;
        let (_, shape, values) = folder.op("sum a.npy --axis -1")?;
        assert_eq!((shape, values), (vec![2], vec![6.0, 15.0]));
    }
    folder.save("a.npy", &npy("<f4", false, "()", &2.5_f32.to_le_bytes()))?;
    assert_eq!(folder.op("max a.npy")?, ("f4".into(), vec![], vec![2.5]));
    folder.save("a.npy", &npy("<f4", false, "(0, 2)", &[]))?;
    assert_eq!(folder.op("sum a.npy --axis 1")?, ("f4".into(), vec![0], vec![]));
    Ok(())
}

fn data_operations_take_numpys_arguments(target: &Target) -> Outcome {
    let folder = Folder::new(target)?;
    folder.save("rows.npy", &npy("<f4", false, "(2, 3)", &bytes(ROWS, f32::to_le_bytes)))?;
    folder.save("sorted.npy", &npy("<f4", false, "(6,)", &bytes(ROWS, f32::to_le_bytes)))?;
    folder.save("bins.npy", &npy("<i8", false, "(6,)", &bytes([3, 0, 3, 1, 0, 3], i64::to_le_bytes)))?;
    folder.save("z.npy", &npy("<c8", false, "(3,)", &bytes([1, 2, 4, 2, 7, 5], f32::to_le_bytes)))?;
    let wanted: [(&str, &[u64], &[f64]); 16] = [
        ("unique bins.npy", &[3], &[0.0, 1.0, 3.0]),
        ("bincount bins.npy", &[4], &[2.0, 1.0, 0.0, 3.0]),
        ("bincount bins.npy sorted.npy --minlength 5", &[5], &[7.0, 4.0, 0.0, 10.0, 0.0]),
        ("searchsorted sorted.npy bins.npy", &[6], &[2.0, 0.0, 2.0, 0.0, 0.0, 2.0]),
        ("searchsorted sorted.npy rows.npy --side right", &[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]),
        ("flatnonzero bins.npy", &[4], &[0.0, 2.0, 3.0, 5.0]),
        ("median bins.npy", &[], &[2.0]),
        ("median rows.npy --axis 0", &[3], &[2.5, 3.5, 4.5]),
        ("var rows.npy --axis 0", &[3], &[2.25; 3]),
        ("var rows.npy --ddof 1", &[], &[3.5]),
        ("var z.npy", &[], &[8.0]),
        ("flip rows.npy", &[2, 3], &[6.0, 5.0, 4.0, 3.0, 2.0, 1.0]),
        ("fftshift rows.npy", &[2, 3], &[6.0, 4.0, 5.0, 3.0, 1.0, 2.0]),
        ("fftshift rows.npy --axis 0", &[2, 3], &[4.0, 5.0, 6.0, 1.0, 2.0, 3.0]),
        ("convolve bins.npy bins.npy", &[11], &[9.0, 0.0, 18.0, 6.0, 9.0, 24.0, 1.0, 18.0, 6.0, 0.0, 9.0]),
        ("convolve sorted.npy bins.npy --mode valid", &[1], &[36.0]),
    ];
    for (line, shape, values) in wanted {
        let (descr, got_shape, got) = folder.op(line)?;
        assert!(got_shape == shape && got.iter().zip(values).all(|(a, b)| (a - b).abs() < 1e-5), "{line}: {got:?}");
        let is_whole =
            ["bincount bins.npy", "convolve bins.npy bins.npy"].contains(&line) || line.starts_with("search");
        assert!(!is_whole || descr == "i8", "{line} gave {descr}");
    }
    folder.save("large.npy", &npy("<i8", false, "(2,)", bytemuck::cast_slice(&[(1_i64 << 30) + 1, 1 << 30])))?;
    folder.save("step.npy", &npy("<i8", false, "(2,)", bytemuck::cast_slice(&[(1_i64 << 30) + 1, -1 << 30])))?;
    assert!(folder.warnings("op convolve large.npy step.npy --mode valid -o out.npy")?.contains("are rounded"));
    folder.save("three.npy", &npy("|u1", false, "(3,)", &[0, 1, 1]))?;
    let refused = [
        ("unique bins.npy --axis 0", "no --axis"),
        ("bincount sorted.npy", "bincount of f32"),
        ("bincount three.npy z.npy", "must be real"),
    ];
    for (line, words) in refused {
        let output = finish(&mut folder.command(&format!("op {line} -o out.npy")))?;
        assert!(!output.status.success() && String::from_utf8(output.stderr)?.contains(words), "{line}");
    }
    Ok(())
}

fn types_follow_numpy(target: &Target) -> Outcome {
    let folder = Folder::new(target)?;
    folder.save("halves.npy", &npy("<f2", false, "(2, 3)", &bytes(ROWS, f16::to_le_bytes)))?;
    folder.save("bytes.npy", &npy("|u1", false, "(3, 2)", &ROWS))?;
    folder.save("flags.npy", &npy("|b1", false, "(3,)", &[1, 0, 1]))?;
    assert_eq!(folder.op("matmul halves.npy bytes.npy")?, ("f2".into(), vec![2, 2], vec![22.0, 28.0, 49.0, 64.0]));
    assert_eq!(folder.op("sum flags.npy")?.2, [2.0]);
    let has_f64 = target.open()?.info().capabilities.supports(DType::F64);
    assert_eq!(folder.op("mean bytes.npy")?, (if has_f64 { "f8" } else { "f4" }.into(), vec![], vec![3.5]));
    let notes = String::from_utf8(finish(&mut folder.command("op mean bytes.npy -o out.npy"))?.stderr)?;
    assert_eq!(notes.contains("no f64"), !has_f64, "{notes}");
    Ok(())
}

fn integer_totals_widen_as_in_numpy(target: &Target) -> Outcome {
    let (folder, has_i64) = (Folder::new(target)?, target.open()?.info().capabilities.supports(DType::I64));
    folder.save("bytes.npy", &npy("|u1", false, "(2, 300)", &[200; 600]))?;
    assert_eq!(folder.op("sum bytes.npy")?, ("u8".into(), vec![], vec![120_000.0]));
    assert_eq!(folder.op("sum bytes.npy --axis 0")?.2, [400.0; 300]);
    let running = (1..=600).map(|count| f64::from(200 * count)).collect();
    assert_eq!(folder.op("cumsum bytes.npy")?, ("u8".into(), vec![600], running));

    folder.save("signed.npy", &npy("<i4", false, "(3,)", bytemuck::cast_slice(&[i32::MIN; 3])))?;
    folder.save("unsigned.npy", &npy("<u4", false, "(3,)", &[0xff; 12]))?;
    for (name, descr, each) in [("signed", "i8", f64::from(i32::MIN)), ("unsigned", "u8", f64::from(u32::MAX))] {
        if has_i64 {
            assert_eq!(folder.op(&format!("sum {name}.npy"))?, (descr.into(), vec![], vec![3.0 * each]));
            assert_eq!(folder.op(&format!("cumsum {name}.npy"))?.2, [each, 2.0 * each, 3.0 * each]);
        }
        assert_eq!(folder.warnings(&format!("op sum {name}.npy -o out.npy"))?.contains("wrapped"), !has_i64);
    }
    Ok(())
}

fn narrowing_that_changes_values_is_said(target: &Target) -> Outcome {
    let (folder, is_cuda) = (Folder::new(target)?, target.open()?.info().capabilities.tier.is_some());
    let save = |values: [f64; 2]| folder.save("a.npy", &npy("<f8", false, "(1, 2)", bytemuck::cast_slice(&values)));
    // `nearest` narrows on every device.
    for (values, words) in [([1e-50, 1.0], "1 of its 2 values are too small"), ([0.1, 0.2], "2 values are rounded")] {
        save(values)?;
        let said = folder.warnings("op nearest a.npy a.npy -o out.npy")?;
        assert!(said.contains(words), "{said}");
    }
    save([0.5, f64::NAN])?;
    assert!(!folder.warnings("op nearest a.npy a.npy -o out.npy")?.contains("a.npy"));

    let cases = [("log", 1e-50_f64, 1e-50_f64.ln(), "too small for f32"), ("exp", 100.0, 100_f64.exp(), "infinite")];
    for (name, value, wanted, words) in cases {
        save([value, 1.0])?;
        let said = folder.warnings(&format!("op {name} a.npy -o out.npy"))?;
        let is_right = (folder.load("out.npy")?.2[0] / wanted - 1.0).abs() < 1e-12;
        assert!(if is_cuda { is_right && said.is_empty() } else { said.contains(words) }, "{name}: {said}");
    }
    Ok(())
}

fn nearest_gives_no_index_that_is_not_a_row(target: &Target) -> Outcome {
    let folder = Folder::new(target)?;
    folder.save("two.npy", &npy("<f4", false, "(2, 3)", &bytes(ROWS, f32::to_le_bytes)))?;
    folder.save("none.npy", &npy("<f4", false, "(0, 3)", &[]))?;
    for (data, k, rows) in [("two", 3, 2), ("none", 1, 0)] {
        let output = finish(&mut folder.command(&format!("op nearest two.npy {data}.npy -k {k} -o out.npy")))?;
        let message = String::from_utf8(output.stderr)?;
        assert!(
            output.status.code() == Some(1) && message.contains(&format!("nearest {k} of {rows} rows")),
            "{message}"
        );
    }
    assert_eq!(folder.op("nearest two.npy none.npy")?.1, [2, 0]);
    Ok(())
}

fn bad_input_gives_one_line_and_keeps_the_old_output(target: &Target) -> Outcome {
    let (folder, good) = (Folder::new(target)?, npy("<f4", false, "(2, 3)", &bytes(ROWS, f32::to_le_bytes)));
    let nested = |open: &str, close: &str| npy("<f4", false, &(open.repeat(30) + &close.repeat(30)), &[]);
    let files: [(&[u8], &str); 13] = [
        (&nested("[", "]"), "nested lists"),
        (&nested("(", ")"), "nested lists"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "the limit is 65535"),
        (&npy("<f4", false, "(2 3)", &[]), "header is damaged"),
        (b"", "is empty"),
        (&good[..good.len() - 5], "cut off after 4 of its 6"),
        (&good[..40], "cut off"),
        (b"1,2,3\n4,5,6\n", "not an .npy file"),
        (b"PK\x03\x04 and so on", ".npz"),
        (&npy("<f4", false, "(1000000000000,)", &[0; 8]), "cut off"),
        (&npy("<f4", false, "(4294967296, 4294967296)", &[]), "too many"),
        (&npy("<U3", false, "(1,)", &[0; 12]), "U3"),
        (&npy("<u8", false, "(1,)", &[0xff; 8]), "does not fit"),
    ];
    let lines = [
        ("matmul a.npy a.npy -o out.npy", 1, "[2, 3]"),
        ("sum a.npy --axis 2 -o out.npy", 1, "axis 2"),
        ("sum absent.npy -o out.npy", 1, "absent.npy"),
        ("sum a.npy -o absent/out.npy", 1, "absent/out.npy"),
        ("sum a.npy -o out.npy --device 99", 1, "device 99"),
        ("matmul a.npy -o out.npy", 2, "two inputs"),
    ];
    let bad_files = files.map(|(file, words)| (file, ("sum a.npy -o out.npy", 1, words)));
    folder.save("out.npy", b"earlier")?;
    for (file, (line, status, words)) in bad_files.into_iter().chain(lines.map(|case| (&good[..], case))) {
        folder.save("a.npy", file)?;
        let output = finish(&mut folder.command(&format!("op {line}")))?;
        let message = String::from_utf8(output.stderr)?;
        assert!(output.status.code() == Some(status) && message.lines().count() == 1, "{line}: {message}");
        assert!(message.contains(words), "{message} lacks {words:?}");
        assert_eq!(
            (fs::read(folder.0.path().join("out.npy"))?, fs::read_dir(&folder.0)?.count()),
            (b"earlier".into(), 2)
        );
    }
    Ok(())
}
