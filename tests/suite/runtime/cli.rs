//! The command line, on files as NumPy writes them.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use warpline::{Complex, DType, f16};

use crate::support::{Outcome, Target, cases, finish, succeed};

cases![
    info_and_check_report_the_device,
    files_as_people_save_them_give_one_result,
    types_follow_numpy,
    every_operation_has_numpys_defaults,
    transforms_have_numpys_defaults,
    bad_input_gives_one_line_and_keeps_the_old_output,
    a_profile_is_written,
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

fn bytes<T, const N: usize>(values: [u8; 6], encode: impl Fn(T) -> [u8; N]) -> Vec<u8>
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

    /// The result's type, shape and values.
    fn op(&self, line: &str) -> Outcome<(String, Vec<u64>, Vec<f64>)> {
        succeed(&mut self.command(&format!("op {line} -o out.npy")))?;
        let file = npyz::NpyFile::new(fs::File::open(self.0.path().join("out.npy"))?)?;
        let (descr, shape) = (file.dtype().descr().replace(['\'', '<', '|'], ""), file.shape().to_vec());
        let values = match descr.as_str() {
            "f2" => file.into_vec::<f16>()?.into_iter().map(f64::from).collect(),
            "f4" => file.into_vec::<f32>()?.into_iter().map(f64::from).collect(),
            "i4" => file.into_vec::<i32>()?.into_iter().map(f64::from).collect(),
            "i8" => file.into_vec::<i64>()?.into_iter().map(|x| x as f64).collect(),
            "c8" => file.into_vec::<Complex<f32>>()?.into_iter().flat_map(|z| [z.re, z.im]).map(f64::from).collect(),
            "c16" => file.into_vec::<Complex<f64>>()?.into_iter().flat_map(|z| [z.re, z.im]).collect(),
            _ => file.into_vec()?,
        };
        Ok((descr, shape, values))
    }
}

const ROWS: [u8; 6] = [1, 2, 3, 4, 5, 6];

fn info_and_check_report_the_device(target: &Target) -> Outcome {
    let (folder, info) = (Folder::new(target)?, target.open()?.info());
    let report: Value = serde_json::from_str(&succeed(&mut folder.command("info --json"))?)?;
    assert_eq!([&report["backend"], &report["device"]], [&target.backend_name(), &info.device]);
    assert!(report["software"] == info.software && report["skipped"].is_array());
    let is_listed = |device: &&Value| device["name"] == info.device;
    let listed: Vec<_> = report["devices"].as_array().unwrap().iter().filter(is_listed).collect();
    assert!(listed[0]["backends"].as_array().unwrap().contains(&report["backend"]));
    let table = succeed(&mut folder.command("check"))?;
    assert!(table.contains(&info.device) && table.contains("matmul bf16") && !table.contains("FAILED"), "{table}");
    Ok(())
}

fn files_as_people_save_them_give_one_result(target: &Target) -> Outcome {
    let folder = Folder::new(target)?;
    let files = [
        npy("<f8", false, "(2, 3)", &bytes(ROWS, f64::to_le_bytes)),
        npy(">f4", true, "(2, 3)", &bytes([1, 4, 2, 5, 3, 6], f32::to_be_bytes)),
        npy("<i8", false, "(2, 3)", &bytes(ROWS, i64::to_le_bytes)),
        npy(">i2", false, "(2, 3)", &bytes(ROWS, i16::to_be_bytes)),
        npy("<u8", false, "(2, 3)", &bytes(ROWS, u64::to_le_bytes)),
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

fn every_operation_has_numpys_defaults(target: &Target) -> Outcome {
    let (folder, x) = (Folder::new(target)?, [3, 1, 2, 4, 6, 5]);
    folder.save("x.npy", &npy("<i8", false, "(2, 3)", &bytes(x, i64::to_le_bytes)))?;
    let each = |function: fn(f64) -> f64| x.map(|x| function(x.into())).to_vec();
    let cases = [
        ("add x.npy x.npy", each(|x| 2.0 * x)),
        ("subtract x.npy x.npy", each(|_| 0.0)),
        ("multiply x.npy x.npy", each(|x| x * x)),
        ("divide x.npy x.npy", each(|_| 1.0)),
        ("exp x.npy", each(f64::exp)),
        ("log x.npy", each(f64::ln)),
        ("tanh x.npy", each(f64::tanh)),
        ("sigmoid x.npy", each(|x| 1.0 / (1.0 + (-x).exp()))),
        ("relu x.npy", each(|x| x)),
        ("gelu x.npy", each(|x| x * (1.0 + libm::erf(x / 2_f64.sqrt())) / 2.0)),
        ("softmax x.npy", each(|x| ((x - 1.0) % 3.0).exp() / (1.0 + 1_f64.exp() + 2_f64.exp()))),
        ("transpose x.npy", vec![3.0, 4.0, 1.0, 6.0, 2.0, 5.0]),
        ("argmin x.npy", vec![1.0]),
        ("argmax x.npy --axis 1", vec![0.0, 1.0]),
        ("cumsum x.npy", vec![3.0, 4.0, 6.0, 10.0, 16.0, 21.0]),
        ("sort x.npy", ROWS.map(f64::from).to_vec()),
        ("argsort x.npy", vec![1.0, 2.0, 0.0, 0.0, 2.0, 1.0]),
        ("topk x.npy -k 2", vec![3.0, 2.0, 6.0, 5.0]),
        ("nearest x.npy x.npy --indices i.npy", vec![28.0, 14.0, 77.0, 28.0]),
    ];
    for (line, wanted) in cases {
        let got = folder.op(line)?.2;
        let is_near = got.len() == wanted.len() && got.iter().zip(wanted).all(|(a, b)| (a - b).abs() <= 1e-6 * b.abs());
        assert!(is_near, "{line} gave {got:?}");
    }
    assert_eq!(folder.op("transpose i.npy")?, ("i8".into(), vec![2, 2], vec![1.0, 1.0, 0.0, 0.0]));
    Ok(())
}

fn transforms_have_numpys_defaults(target: &Target) -> Outcome {
    let folder = Folder::new(target)?;
    folder.save("x.npy", &npy("<f2", false, "(2, 1, 2)", &bytes(ROWS, f16::to_le_bytes)[..8]))?;
    let cases: [(&str, &[f64]); 8] = [
        ("fft x.npy", &[3.0, 0.0, -1.0, 0.0, 7.0, 0.0, -1.0, 0.0]),
        ("ifft x.npy --axis 0", &[2.0, 0.0, 3.0, 0.0, -1.0, 0.0, -1.0, 0.0]),
        ("rfft x.npy -n 4", &[3.0, 0.0, 1.0, -2.0, -1.0, 0.0, 7.0, 0.0, 3.0, -4.0, -1.0, 0.0]),
        ("irfft x.npy", &[1.5, -0.5, 3.5, -0.5]),
        ("fft2 x.npy", &[3.0, 0.0, -1.0, 0.0, 7.0, 0.0, -1.0, 0.0]),
        ("ifft2 x.npy", &[1.5, 0.0, -0.5, 0.0, 3.5, 0.0, -0.5, 0.0]),
        ("fftn x.npy", &[10.0, 0.0, -2.0, 0.0, -4.0, 0.0, 0.0, 0.0]),
        ("ifftn x.npy", &[2.5, 0.0, -0.5, 0.0, -1.0, 0.0, 0.0, 0.0]),
    ];
    for (line, wanted) in cases {
        let (descr, _, got) = folder.op(line)?;
        let is_near = got.len() == wanted.len() && got.iter().zip(wanted).all(|(a, b)| (a - b).abs() <= 1e-6);
        assert!(is_near && descr == if line.starts_with("irfft") { "f4" } else { "c8" }, "{line} gave {descr} {got:?}");
    }
    Ok(())
}

fn bad_input_gives_one_line_and_keeps_the_old_output(target: &Target) -> Outcome {
    let (folder, good) = (Folder::new(target)?, npy("<f4", false, "(2, 3)", &bytes(ROWS, f32::to_le_bytes)));
    let files: [(&[u8], &str); 8] = [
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

fn a_profile_is_written(target: &Target) -> Outcome {
    crate::support::skip_unless(target.open()?.info().capabilities.timestamps, "this device has no timestamps")?;
    let folder = Folder::new(target)?;
    folder.save("a.npy", &npy("<f4", false, "(6,)", &bytes(ROWS, f32::to_le_bytes)))?;
    assert_eq!(folder.op("min a.npy --profile trace.json")?.2, [1.0]);
    let trace: Value = serde_json::from_slice(&fs::read(folder.0.path().join("trace.json"))?)?;
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == "min"));
    Ok(())
}
