//! `warpline index`.

use std::fs;

use crate::runtime::cli::{Folder, ROWS, bytes, npy};
use crate::support::{Outcome, Target, cases, finish};

cases![files_as_people_save_them_give_one_index, bad_input_gives_one_line_and_no_file];

fn integers(shape: &str, values: &[i64]) -> Vec<u8> {
    npy("<i8", false, shape, bytemuck::cast_slice(values))
}

fn files_as_people_save_them_give_one_index(target: &Target) -> Outcome {
    let folder = Folder::new(target)?;
    folder.save("q.npy", &npy("<f8", false, "(2, 2)", bytemuck::cast_slice(&[1.0, 2.0, 5.0, 5.0])))?;
    let files = [
        npy("<f8", false, "(3, 2)", &bytes(ROWS, f64::to_le_bytes)),
        npy(">f4", true, "(3, 2)", &bytes([1, 3, 5, 2, 4, 6], f32::to_be_bytes)),
        npy("|u1", false, "(3, 2)", &ROWS),
    ];
    for (file, kind) in files.iter().zip(["exact", "quantized", "clustered"]) {
        folder.save("v.npy", file)?;
        assert_eq!(folder.warnings(&format!("index build v.npy -o index --metric l2 --kind {kind}"))?, "");
        assert_eq!(folder.warnings("index search index q.npy -k 1 -o i.npy --scores s.npy")?, "");
        assert_eq!(folder.load("i.npy")?, ("i8".into(), vec![2, 1], vec![0.0, 2.0]));
        assert_eq!(folder.load("s.npy")?, ("f4".into(), vec![2, 1], vec![0.0, 1.0]));
    }

    folder.save("ids.npy", &integers("(3, 1)", &[50, 1 << 40, 70]))?;
    folder.save("rows.npy", &integers("(3,)", &[4, 4, 9]))?;
    folder.save("wanted.npy", &integers("(2,)", &[9, 4]))?;
    folder.warnings("index build v.npy -o index --ids ids.npy --labels rows.npy --dtype f16")?;
    let warning = folder.warnings("index search index q.npy -k 2 -o i.npy --scores s.npy --labels wanted.npy")?;
    assert!(warning.contains("1 of the 2 queries found fewer than 2"), "{warning}");
    assert_eq!(folder.load("i.npy")?.2, [70.0, -1.0, (1_u64 << 40) as f64, 50.0]);
    assert_eq!(folder.load("s.npy")?.2, [17.0, f64::NEG_INFINITY, 35.0, 15.0]);

    folder.save("one.npy", &npy("<f4", false, "(2,)", bytemuck::cast_slice(&[-1.0_f32, 0.0])))?;
    folder.warnings("index search index one.npy -k 1 -o i.npy")?;
    assert_eq!(folder.load("i.npy")?, ("i8".into(), vec![1], vec![50.0]));
    Ok(())
}

fn bad_input_gives_one_line_and_no_file(target: &Target) -> Outcome {
    let folder = Folder::new(target)?;
    folder.save("v.npy", &npy("<f4", false, "(3, 2)", &bytes(ROWS, f32::to_le_bytes)))?;
    folder.save("wide.npy", &npy("<f4", false, "(2, 3)", &bytes(ROWS, f32::to_le_bytes)))?;
    folder.save("nan.npy", &npy("<f4", false, "(2, 2)", bytemuck::cast_slice(&[1.0, 2.0, f32::NAN, 0.0])))?;
    folder.save("hollow.npy", &npy("<f4", false, "(1000000000000, 0)", &[]))?;
    folder.save("twice.npy", &integers("(3,)", &[4, 5, 4]))?;
    folder.save("negative.npy", &integers("(3,)", &[4, -5, 6]))?;
    folder.warnings("index build v.npy -o index")?;
    folder.save("cut", &fs::read(folder.path().join("index"))?[..200])?;
    let wanted = [
        ("build twice.npy", "matrix"),
        ("build hollow.npy", "dimensions, not 0"),
        ("build nan.npy", "row 1, with id 1, has a NaN"),
        ("build v.npy --ids twice.npy", "id 4"),
        ("build v.npy --ids negative.npy", "it has -5"),
        ("build v.npy --labels v.npy", "labels are integers"),
        ("build wide.npy --labels twice.npy", "2 labels are needed"),
        ("search index wide.npy -k 1", "2 dimensions"),
        ("search index nan.npy -k 1", "query 1 has a NaN"),
        ("search index v.npy -k 4000000000", "at most 16384"),
        ("search cut v.npy -k 1", "cut off"),
        ("search v.npy v.npy -k 1", "not a snapshot"),
    ];
    for (line, words) in wanted {
        let output = finish(&mut folder.command(&format!("index {line} -o out")))?;
        let text = String::from_utf8(output.stderr)?;
        assert!(output.status.code() == Some(1) && text.lines().count() == 1 && text.contains(words), "{line}: {text}");
        assert!(!folder.path().join("out").exists());
    }
    Ok(())
}
