//! `warpline embed` on tables and on folders of shards.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int8Type, Int32Type, Int64Type, UInt8Type, UInt32Type};
use arrow_array::{
    ArrayRef, BinaryArray, BinaryViewArray, BooleanArray, DictionaryArray, Int8Array, Int64Array, RecordBatch,
    StringArray, StringViewArray,
};
use fastrand::Rng;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};

use super::serve::process::eventually;
use super::{CLOSE, SMALL, Saved, sequences, text_of};
use crate::runtime::cli::Folder;
use crate::support::{Outcome, Target, cases, finish, succeed};

cases![
    parquet_keeps_its_columns_and_its_nulls,
    a_csv_reads_alike_however_it_was_saved,
    json_lines_keep_their_fields,
    chunks_cover_each_text,
    a_fault_is_named_and_nothing_is_written,
    damaged_parquet_is_refused_or_read,
    a_killed_job_goes_on_and_mixes_nothing,
    a_stored_shard_is_still_known,
    no_shard_is_overwritten,
    numbered_shards_keep_their_numbers,
    there_may_be_more_shards_than_open_files,
    an_earlier_output_is_not_a_shard,
    a_compressed_shard_is_not_left_out,
    a_stray_quote_joins_no_rows,
    a_shard_that_is_read_in_another_way_is_repeated,
    json_values_are_kept_exactly,
    shards_of_json_share_their_columns,
    categoricals_of_several_shards_are_merged,
    a_dropped_index_is_warned_of,
    memory_does_not_grow_with_the_rows,
];

/// A folder with a model in `model`.
struct Place<'a> {
    saved: Saved,
    folder: Folder<'a>,
}

impl<'a> Place<'a> {
    fn new(target: &'a Target) -> Outcome<Self> {
        let (saved, folder) = (Saved::new(SMALL)?, Folder::new(target)?);
        ["model", "in/part"].iter().try_for_each(|name| fs::create_dir_all(folder.path().join(name)))?;
        saved.model.save(&folder.path().join("model"))?;
        Ok(Self { saved, folder })
    }

    fn embed(&self, line: &str) -> Outcome<String> {
        self.folder.warnings(&format!("embed --model model {line}"))
    }

    /// Whether it succeeded, and the last line that it said.
    fn attempt(&self, line: &str) -> Outcome<(bool, String)> {
        let output = finish(&mut self.folder.command(&format!("embed --model model {line}")))?;
        let said = String::from_utf8(output.stderr)?;
        assert!(matches!(output.status.code(), Some(0 | 1)), "{line}: {said}");
        Ok((output.status.success(), said.lines().last().unwrap_or_default().into()))
    }

    #[track_caller]
    fn assert_refused(&self, line: &str, words: &str) {
        let (has_succeeded, said) = self.attempt(line).ok().unwrap();
        assert!(!has_succeeded && said.contains(words), "{line}: {said}");
    }

    fn read(&self, name: &str) -> Outcome<RecordBatch> {
        let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(self.folder.path().join(name))?)?;
        let schema = reader.schema().clone();
        Ok(arrow_select::concat::concat_batches(&schema, &reader.build()?.collect::<Result<Vec<_>, _>>()?)?)
    }

    /// Each row's vector is that of its text, which is words of the model's own.
    #[track_caller]
    fn assert_embedded(&self, table: &RecordBatch, column: &str, prompt: &[u32]) {
        let vectors = table["embedding"].as_list::<i32>();
        for (text, vector) in strings(&table[column]).iter().zip(vectors.iter()) {
            assert_eq!(text.is_some(), vector.is_some());
            let Some((text, vector)) = text.as_ref().zip(vector) else { continue };
            let words = Vec::from_iter(text.split_whitespace().map(|word| word.parse().unwrap()));
            let ids = [&[2], prompt, &words, &[3]].concat();
            self.saved.assert_embeds(vector.as_primitive::<Float32Type>().values(), &[ids], CLOSE);
        }
    }
}

fn strings(column: &ArrayRef) -> Vec<Option<String>> {
    let column = arrow_cast::cast(column, &arrow_schema::DataType::Utf8).unwrap();
    column.as_string::<i32>().iter().map(|text| text.map(Into::into)).collect()
}

fn parquet(columns: Vec<(&str, ArrayRef)>, compression: Compression) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_compression(compression).set_max_row_group_row_count(Some(700));
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn of_texts(texts: &[Option<String>]) -> Vec<u8> {
    let ids = Arc::new(Int64Array::from_iter_values(0..texts.len() as i64));
    parquet(vec![("id", ids), ("text", Arc::new(StringArray::from(texts.to_vec())))], Compression::SNAPPY)
}

/// One in `every` is not null.
fn random_texts(seed: u64, count: usize, every: usize) -> Vec<Option<String>> {
    let rng = &mut Rng::with_seed(seed);
    let all = sequences(rng, (0..count).map(|i| 2 + i % 5));
    all.iter().map(|ids| (rng.usize(..every) == 0).then(|| text_of(ids))).collect()
}

fn parquet_keeps_its_columns_and_its_nulls(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    let texts = random_texts(1, 5000, if target.open()?.info().software { 60 } else { 2 });
    let cells = || texts.iter().map(Option::as_deref);
    let kinds: [(ArrayRef, _); 5] = [
        (Arc::new(StringArray::from_iter(cells())), Compression::SNAPPY),
        (Arc::new(StringViewArray::from_iter(cells())), Compression::ZSTD(Default::default())),
        (Arc::new(DictionaryArray::<Int32Type>::from_iter(cells())), Compression::GZIP(Default::default())),
        (Arc::new(BinaryArray::from_iter(cells())), Compression::LZ4_RAW),
        (Arc::new(BinaryViewArray::from_iter(cells().map(|cell| cell.map(str::as_bytes)))), Compression::UNCOMPRESSED),
    ];
    let ids: ArrayRef = Arc::new(Int64Array::from_iter((0..5000).map(|i| (i % 7 > 0).then_some(i64::MAX - i))));
    for (column, compression) in kinds {
        place.folder.save("in.parquet", &parquet(vec![("body", column.clone()), ("id", ids.clone())], compression))?;
        place.embed("in.parquet --column body --prompt 9, -o out.parquet")?;
        let table = place.read("out.parquet")?;
        assert_eq!((&table["id"], table["body"].data_type()), (&ids, column.data_type()));
        assert_eq!(strings(&table["body"]), texts);
        place.assert_embedded(&table, "body", &[9, 0]);
        let record: Value = serde_json::from_str(&table.schema().metadata()["warpline"])?;
        assert!(record["model"] == "model" && record["revision"].as_str().unwrap().starts_with("sha256:"), "{record}");
    }
    place.folder.save("empty.parquet", &of_texts(&[]))?;
    assert!(place.embed("empty.parquet -o out.parquet")?.contains("empty"));
    assert_eq!(place.read("out.parquet")?.num_rows(), 0);
    Ok(())
}

fn a_csv_reads_alike_however_it_was_saved(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    let sheet = "id|text|note\n007|5 6|\"a \"\"b\"\", c;\td\"\n8|\"7\n8\"|\n9||x\n";
    let utf16 = format!("\u{feff}{}", sheet.replace('|', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [Vec<u8>; 8] = [
        sheet.into(),
        sheet.replace('|', ",").trim_end().into(),
        format!("\u{feff}{}", sheet.replace('|', ";").replace('\n', "\r\n")).into(),
        format!("sep=;\n{}\n\n", sheet.replace('|', ";")).into(),
        sheet.replace('|', ",").replace('\n', "\r").into(),
        sheet.replace('|', "\t").replace("text", "\"text\"").into(),
        sheet.replace("|text|", "| text |").replace("\n9", "\n  \n9").into(),
        utf16,
    ];
    for file in files {
        place.folder.save("in.csv", &file)?;
        assert!(place.embed("in.csv -o out.parquet")?.contains("1 of its 3 texts are blank"));
        let table = place.read("out.parquet")?;
        assert_eq!(strings(&table["id"]), ["007", "8", "9"].map(|id| Some(id.into())));
        assert_eq!(strings(&table["note"])[0].as_deref(), Some("a \"b\", c;\td"));
        place.assert_embedded(&table, "text", &[]);
    }
    // Where the delimiter is a semicolon, a comma is not quoted, and one column shows no delimiter.
    for (file, is_doubted) in [
        ("text\r\n5,6\r\n7", false),
        ("text\n5,6\n\n7\n", true),
        ("text\r\n\r\n5,6\r\n7\r\n", true),
        ("text\n5,6\n7\n\n", true),
    ] {
        place.folder.save("one.csv", file.as_bytes())?;
        assert_eq!(place.embed("one.csv --column text -o out.npy")?.contains("1 blank lines"), is_doubted, "{file:?}");
        let values = Vec::from_iter(place.folder.load("out.npy")?.2.into_iter().map(|value| value as f32));
        place.saved.assert_embeds(&values, &[vec![2, 5, 0, 6, 3], vec![2, 7, 3]], CLOSE);
    }
    place.folder.save("in.csv", b"a,text,a,,,a_3\n1,5,2,,,\n")?;
    place.embed("in.csv -o out.parquet")?;
    let schema = place.read("out.parquet")?.schema();
    assert!(schema.fields().iter().map(|field| field.name()).eq([
        "a",
        "text",
        "a_3_3",
        "_4",
        "_5",
        "a_3",
        "embedding"
    ]));
    Ok(())
}

fn json_lines_keep_their_fields(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    let lines = [
        json!({"id": u64::MAX, "body": "5 6", "tags": ["a"], "meta": {"year": 1999, "none": {}}}).to_string(),
        json!({"id": 1, "body": null}).to_string(),
        String::new(),
        json!({"id": 2, "late": 0.5}).to_string(),
        json!({"id": 3, "body": "7"}).to_string(),
    ];
    place.folder.save("in.jsonl", lines.join("\n").as_bytes())?;
    assert!(place.embed("in.jsonl --column body -o out.parquet")?.contains("3 of its 5 texts are null"));
    let table = place.read("out.parquet")?;
    place.assert_embedded(&table, "body", &[]);
    assert_eq!(strings(&table["id"])[0], Some(u64::MAX.to_string()));
    assert_eq!(strings(&table["late"])[3].as_deref(), Some("0.5"));
    assert_eq!(strings(&table["tags"].as_list::<i32>().value(0)), [Some("a".into())]);
    assert_eq!(table["meta"].as_struct()["year"].as_primitive::<Int64Type>().value(0), 1999);
    Ok(())
}

fn chunks_cover_each_text(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    let long = sequences(&mut Rng::with_seed(2), [700]).remove(0);
    let texts = [Some("5".into()), None, Some(format!("\u{3000}{}", text_of(&long))), Some(String::new())];
    place.folder.save("in.parquet", &of_texts(&texts))?;
    place.embed("in.parquet --chunk-tokens 40 --chunk-overlap 6 --prompt 9, --no-truncate -o out.parquet")?;
    let table = place.read("out.parquet")?;
    place.assert_embedded(&table, "text", &[9, 0]);
    assert_eq!(&table["id"], &table["source_row"]);
    let [rows, starts] = ["id", "chunk_start"].map(|name| table[name].as_primitive::<Int64Type>().values().to_vec());
    let mut rebuilt = vec![None::<String>; texts.len()];
    for ((row, start), chunk) in rows.iter().zip(starts).zip(strings(&table["text"])) {
        let Some(chunk) = chunk else { continue };
        assert!(chunk.split_whitespace().count() <= 36, "{chunk}");
        let so_far = rebuilt[*row as usize].get_or_insert_default();
        assert!(start == 0 || (start as usize) < so_far.chars().count());
        *so_far = so_far.chars().take(start as usize).chain(chunk.chars()).collect();
    }
    assert!(rebuilt == texts && rows.is_sorted() && rows.contains(&1) && rows.len() > 20);

    place.folder.save("in/a.txt", b"5 6\n")?;
    place.folder.save("in/b.txt", b"7\n")?;
    place.embed("in --chunk-tokens 3 -o out.parquet")?;
    assert_eq!(
        strings(&place.read("out.parquet")?["source_file"]),
        ["a.txt", "a.txt", "b.txt"].map(|it| Some(it.into()))
    );
    Ok(())
}

fn a_fault_is_named_and_nothing_is_written(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    let mut texts = vec![Some("5".to_string()); 3000];
    texts[2500] = None;
    let with_null = of_texts(&texts);
    let mut texts = vec![None; 3000];
    texts[2500] = Some("7 ".repeat(600));
    let (with_long, open_quote) = (of_texts(&texts), format!("text\n\"{}", "5\n".repeat(9 << 20)));
    let latin = parquet(vec![("text", Arc::new(BinaryArray::from_vec(vec![b"5", b"\xe9"])))], Compression::SNAPPY);
    let map = String::from_iter((0..2000).map(|key| format!("{{\"text\": \"5\", \"counts\": {{\"{key}\": 1}}}}\n")));
    let months = Arc::new(arrow_array::IntervalYearMonthArray::from(vec![1]));
    let interval = parquet(vec![("text", Arc::new(StringArray::new_null(1))), ("age", months)], Compression::SNAPPY);
    let faults: [(&str, &[u8], &str); 29] = [
        ("a.parquet -o out.npy", &with_null, "row 2501 (index 2500) is null"),
        (
            "a.parquet --column body -o out.npy",
            &with_null,
            "no column \"body\"; for --column, those of texts are \"text\"",
        ),
        ("a.parquet --column id -o out.parquet", &with_null, "holds Int64"),
        ("a.parquet --output-column id -o out.parquet", &with_null, "--output-column"),
        ("a.parquet --no-truncate -o out.parquet", &with_long, "row 2501 (index 2500) is longer than the model's"),
        ("a.parquet -o out.parquet", &with_null[..with_null.len() - 9], "cut short"),
        ("a.parquet -o out.parquet", &latin, "row 2 (index 1) is not UTF-8"),
        ("a.parquet --chunk-tokens 9 -o out.npy", &with_null, "OUT.parquet"),
        ("a.parquet --chunk-tokens 999 -o out.parquet", &with_null, "at most 514"),
        ("a.parquet --chunk-tokens 9 --chunk-overlap 9 -o out.parquet", &with_null, "too few"),
        ("a.csv -o out.parquet", b"id;body\n1;5\n", "are \"id\", \"body\""),
        ("a.csv -o out.parquet", b"Report\nid,text\n1,5\n", "but row 2 is"),
        ("a.csv -o out.parquet", b"id,text\n1,5\n2,5,6\n", "row 2 (index 1) has 3 cells"),
        ("a.csv -o out.parquet", b"id,text\n1,\"5\n2,6\n", "row 1 (index 0): a quote is never closed"),
        ("a.csv -o out.parquet", open_quote.as_bytes(), "16 MiB"),
        ("a.csv -o out.parquet", b"id,text\n1,caf\xe9\n", "row 1 (index 0): it is not UTF-8"),
        ("a.csv -o out.parquet", b"text,text\n5,6\n", "more than one"),
        ("a.csv -o out.parquet", b"t\0e\0x\0t\0", "UTF-16"),
        ("a.csv -o out.parquet", b"", "no header"),
        ("a.csv -o out.parquet", b"text\n5\n\0\n6\n", "row 2 (index 1): it holds a NUL"),
        ("a.jsonl -o out.parquet", b"{\"text\": NaN}\n", "no NaN"),
        ("a.dat --column body -o out.npy", b"body\n5\n", "--input-format"),
        ("a.jsonl -o out.npy", b"{\"text\": \"5\"}\n{\"text\": null}\n", "line 2 is null"),
        ("a.jsonl -o out.parquet", b"{\"body\": \"5\"}\n", "those of texts are \"body\""),
        ("a.jsonl -o out.parquet", b"{\"text\": \"5\"}\n{\"text\": 6}\n", "line 2: invalid type"),
        (
            "a.jsonl -o out.parquet",
            b"{\"text\": \"5\", \"a\": 1}\n{\"a\": {\"b\": 1}}\n",
            "line 2: field \"a\": it holds an object here",
        ),
        ("a.csv.gz --column text -o out.npy", b"\x1f\x8b", "decompress it first"),
        ("a.jsonl -o out.parquet", map.as_bytes(), "more than 1024 columns, with 1024 in field \"counts\""),
        ("a.parquet -o out.parquet", &interval, "\"age\" is an INTERVAL"),
    ];
    for (line, contents, words) in faults {
        place.folder.save(line.split(' ').next().unwrap(), contents)?;
        place.assert_refused(line, words);
        assert!(!place.folder.path().join(line.rsplit(' ').next().unwrap()).exists());
    }
    Ok(())
}

fn damaged_parquet_is_refused_or_read(target: &Target) -> Outcome {
    let (place, mut rng) = (Place::new(target)?, Rng::with_seed(3));
    let whole = of_texts(&random_texts(4, 20, 2));
    for _ in 0..12 {
        let mut damaged = whole.clone();
        damaged[rng.usize(..whole.len())] ^= rng.u8(1..);
        place.folder.save("in.parquet", &damaged)?;
        match place.attempt("in.parquet -o out.parquet")? {
            (true, _) => assert_eq!(place.read("out.parquet")?.num_rows(), 20),
            (false, said) => assert!(said.starts_with("error: ") && said.contains("in.parquet"), "{said}"),
        }
    }
    Ok(())
}

fn a_killed_job_goes_on_and_mixes_nothing(target: &Target) -> Outcome {
    let (mut place, rows) = (Place::new(target)?, if target.open()?.info().software { 8 } else { 500 });
    let (root, name) = (place.folder.path().to_owned(), |shard: usize| format!("part/{shard:02}.parquet"));
    for shard in 0..40 {
        place.folder.save(&format!("in/{}", name(shard)), &of_texts(&random_texts(shard as u64, rows, 1)))?;
    }
    place.folder.save("in/_SUCCESS", b"")?;
    place.folder.save("in/README.txt", b"5")?;
    let mut job = place.folder.command("embed --model model in -o out").stderr(Stdio::null()).spawn()?;
    eventually(|| root.join("out").join(name(1)).exists().then_some(()));
    job.kill().and_then(|()| job.wait())?;
    let time = |shard| fs::metadata(root.join("out").join(name(shard))).and_then(|about| about.modified());
    let (done, first) = ((0..40).filter(|&shard| time(shard).is_ok()).count(), time(0)?);
    place.folder.save("out/part/.warpline-a1b2c3", b"half of a shard")?;

    let (has_succeeded, said) = place.attempt("in -o out")?;
    assert!(has_succeeded && said.contains(&format!("{done} of 40 shards were already done")), "{said}");
    assert_eq!((fs::read_dir(root.join("out/part"))?.count(), time(0)?), (40, first));
    for shard in (0..40).step_by(3) {
        let table = place.read(&format!("out/{}", name(shard)))?;
        assert_eq!(strings(&table["text"]), random_texts(shard as u64, rows, 1));
        place.assert_embedded(&table.slice(0, 8), "text", &[]);
    }
    assert!(place.embed("in -o all.npy")?.contains("README.txt"));
    assert_eq!(place.folder.load("all.npy")?.1[0], 40 * rows as u64);

    place.folder.save(&format!("in/{}", name(5)), &of_texts(&[Some("9".into())]))?;
    assert!(place.embed("in -o out")?.contains("05.parquet: it has changed"));
    assert_eq!(place.read(&format!("out/{}", name(5)))?.num_rows(), 1);
    place.assert_refused("in --prompt 9, -o out", "prompt null, not \"9,\"");
    place.assert_refused("in -o in", "also the input");
    let lock = File::open(root.join("out/.warpline.lock"))?;
    fs4::FileExt::lock(&lock)?;
    place.assert_refused("in -o out", "another job");
    drop(lock);
    place.folder.save("model/added_tokens.json", b"{}")?;
    place.assert_refused("in -o out", "must not be mixed");
    fs::remove_file(root.join("model/added_tokens.json"))?;
    place.saved.change("LayerNorm.bias", |_, value| value + 0.5)?;
    place.saved.model.save(&root.join("model"))?;
    place.assert_refused("in -o out", "must not be mixed");
    place.folder.save("out/theirs.parquet", &of_texts(&[]))?;
    place.assert_refused("in -o out", "theirs.parquet is not a finished shard");
    Ok(())
}

fn a_stored_shard_is_still_known(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    fs::create_dir(place.folder.path().join("out"))?;
    place.folder.save("in/a.txt", b"5\n")?;
    place.folder.save("out/a.parquet", include_bytes!("shard-v1.parquet"))?;
    place.assert_refused("in -o out", "made with sentence-transformers/all-MiniLM-L6-v2 at revision ");
    Ok(())
}

fn no_shard_is_overwritten(target: &Target) -> Outcome {
    let (place, shard) = (Place::new(target)?, of_texts(&[Some("5".into())]));
    let root = place.folder.path();
    place.folder.save("in/part/a.parquet", &shard)?;
    #[cfg(unix)]
    {
        fs::create_dir(root.join("linked"))?;
        std::os::unix::fs::symlink("../in/part", root.join("linked/part"))?;
        place.assert_refused("in -o linked", "a.parquet is not a finished shard");
    }
    place.embed("in -o out")?;
    place.assert_refused("in -o out --profile in/part/a.parquet", "is also the output (--profile");
    place.assert_refused("in -o out --profile out/part/a.parquet", "is also the output (--profile");
    assert_eq!(fs::read(root.join("in/part/a.parquet"))?, shard);
    Ok(())
}

fn numbered_shards_keep_their_numbers(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    place.folder.save("in/a.txt.0", b"5\n")?;
    place.folder.save("in/a.txt.1", b"6\n7\n")?;
    place.embed("in --input-format text -o out")?;
    assert_eq!(place.read("out/a.txt.1.parquet")?.num_rows(), 2);
    Ok(())
}

fn there_may_be_more_shards_than_open_files(target: &Target) -> Outcome {
    crate::support::skip_unless(cfg!(unix), "it needs ulimit")?;
    let place = Place::new(target)?;
    (0..300).try_for_each(|shard| place.folder.save(&format!("in/{shard}.txt"), b""))?;
    let (embed, mut shell) = (place.folder.command("embed --model model in -o out.npy"), Command::new("sh"));
    shell.args(["-c", "ulimit -n 256 && exec \"$@\"", "sh"]).arg(embed.get_program()).args(embed.get_args());
    succeed(shell.current_dir(place.folder.path()))?;
    Ok(())
}

fn an_earlier_output_is_not_a_shard(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    place.folder.save("in/part/a.jsonl", b"{\"text\": \"5\"}\n")?;
    place.folder.save("in/part/.warpline.lock", b"")?;
    place.embed("in -o in/vectors")?;
    place.embed("in -o in/all.parquet")?;
    assert_eq!(place.read("in/all.parquet")?.num_rows(), 1);
    place.assert_refused("in -o out.npy", "all.parquet is an earlier output");
    place.embed("in/vectors --output-column second -o out")?;
    assert_eq!(place.read("out/part/a.parquet")?.num_columns(), 3);
    Ok(())
}

fn a_compressed_shard_is_not_left_out(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    place.folder.save("in/a.jsonl.zst", b"\x28\xb5\x2f\xfd")?;
    place.assert_refused("in -o out", "a.jsonl.zst: its name says that it is compressed");
    place.folder.save("in/b.jsonl", b"{\"text\": \"5\"}\n")?;
    place.assert_refused("in -o out", "a.jsonl.zst: its name says that it is compressed");
    place.folder.save("in/a.jsonl", b"{\"text\": \"6\"}\n")?;
    assert!(place.embed("in -o out")?.contains("1 files are left out"));
    // A download may be decompressed and keep its name.
    place.folder.save("plain.txt.gz", b"5\n")?;
    place.embed("plain.txt.gz -o plain.npy").map(drop)
}

fn a_stray_quote_joins_no_rows(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    place.folder.save("in/a.tsv", b"text\tnote\n5\t\"a\" \n6\t\"b\n7\tc \"d\"\n")?;
    place.folder.save("in/README.md", b"")?;
    place.assert_refused("in -o out.parquet", "row 2 (index 1): a quote opens a cell and does not end it");
    place.embed("in --input-format unquoted-tsv -o out.parquet")?;
    assert_eq!(strings(&place.read("out.parquet")?["note"]), ["\"a\" ", "\"b", "c \"d\""].map(|it| Some(it.into())));
    place.folder.save("in/a.tsv", b"text\tnote\n6\t\"b\n7\tc\"\n")?;
    assert!(place.embed("in -o out")?.contains("row 1 (index 0) has quotes around lines that look like rows"));
    Ok(())
}

fn a_shard_that_is_read_in_another_way_is_repeated(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    place.folder.save("in/a.csv", b"text\n5\n")?;
    place.embed("in -o out")?;
    assert!(place.embed("in --no-truncate -o out")?.contains("without --no-truncate, and is embedded again"));
    assert!(place.attempt("in --input-format csv -o out")?.1.contains("1 of 1 shards were already done"));
    assert!(place.embed("in --input-format text -o out")?.contains("another --input-format"));
    assert_eq!(place.read("out/a.parquet")?.num_rows(), 2);
    Ok(())
}

fn json_values_are_kept_exactly(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    let first = r#"{"text": "5", "id": -123456789012345678901, "mixed": 9007199254740993, "lists": [null, [1]]}"#;
    let second = r#"{"id": 1, "mixed": 0.5, "lists": [[0.5], null], "objects": [{"a": 1}, null]}"#;
    place.folder.save("in.jsonl", format!("{first}\n{second}\n").as_bytes())?;
    place.embed("in.jsonl -o out.parquet")?;
    let table = place.read("out.parquet")?;
    assert_eq!(strings(&table["id"])[0].as_deref(), Some("-123456789012345678901"));
    assert_eq!(strings(&table["mixed"])[0].as_deref(), Some("9007199254740993"));
    assert_eq!(strings(&table["lists"]), ["[, [1.0]]", "[[0.5], ]"].map(|it| Some(it.into())));
    assert_eq!(table["objects"].as_list::<i32>().value(1).null_count(), 1);
    Ok(())
}

fn shards_of_json_share_their_columns(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    place.folder.save("in/a.jsonl", br#"{"text": "5", "score": null}"#)?;
    place.folder.save("in/b.jsonl", br#"{"score": 1, "tags": ["a"]}"#)?;
    assert!(place.embed("in -o out")?.contains("b.jsonl: 1 of its 1 texts are null or missing"));
    fs::remove_file(place.folder.path().join("out/a.parquet"))?;
    place.embed("in -o out")?;
    assert_eq!(place.read("out/a.parquet")?.schema().fields(), place.read("out/b.parquet")?.schema().fields());
    place.embed("in -o all.parquet")?;
    assert_eq!(strings(&place.read("all.parquet")?["score"]), [None, Some("1".into())]);
    place.folder.save("in/c.jsonl", br#"{"tags": "a"}"#)?;
    place.assert_refused("in -o out", "c.jsonl: field \"tags\": it holds a plain value here and a list earlier");
    Ok(())
}

fn categoricals_of_several_shards_are_merged(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    let labels = Vec::from_iter((0..200).map(|label| Some(label.to_string())));
    for (shard, labels) in labels.chunks(100).enumerate() {
        let flags = DictionaryArray::new(Int8Array::from(vec![0; 100]), Arc::new(BooleanArray::from(vec![true])));
        let columns: Vec<(_, ArrayRef)> = vec![
            ("text", Arc::new(StringArray::new_null(100))),
            ("label", Arc::new(DictionaryArray::<Int8Type>::from_iter(labels.iter().map(Option::as_deref)))),
            ("flag", Arc::new(flags)),
            ("unsigned", Arc::new(DictionaryArray::<UInt8Type>::from_iter(["a"; 100]))),
        ];
        place.folder.save(&format!("in/{shard}.parquet"), &parquet(columns, Compression::SNAPPY))?;
    }
    place.embed("in -o out.parquet")?;
    let table = place.read("out.parquet")?;
    assert_eq!((strings(&table["label"]), table["flag"].as_boolean().true_count()), (labels, 200));
    assert!(table["unsigned"].as_dictionary_opt::<UInt32Type>().is_some());
    Ok(())
}

fn a_dropped_index_is_warned_of(target: &Target) -> Outcome {
    let place = Place::new(target)?;
    let batch = RecordBatch::try_from_iter([("text", Arc::new(StringArray::new_null(1)) as ArrayRef)])?;
    for (start, options, is_lost) in [(7, "", false), (7, " --chunk-tokens 9", true), (0, " --chunk-tokens 9", false)] {
        let index = json!({"index_columns": [{"kind": "range", "name": null, "start": start, "step": 1}]});
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None)?;
        writer.append_key_value_metadata(KeyValue::new("pandas".into(), index.to_string()));
        writer.write(&batch)?;
        place.folder.save("in.parquet", &writer.into_inner()?)?;
        assert_eq!(place.embed(&format!("in.parquet -o out.parquet{options}"))?.contains("RangeIndex"), is_lost);
    }
    Ok(())
}

fn memory_does_not_grow_with_the_rows(target: &Target) -> Outcome {
    crate::support::skip_unless(cfg!(target_os = "linux"), "it reads /proc")?;
    let (place, mut rng) = (Place::new(target)?, Rng::with_seed(5));
    // These fill a row group and need little of the device.
    let wide = |row| {
        format!(
            "{}\n",
            json!({"text": (row == 0).then_some("5"), "pad": String::from_iter((0..8000).map(|_| rng.alphanumeric()))})
        )
    };
    let block = String::from_iter((0..1000).map(wide));
    let mut peaks = Vec::new();
    for blocks in [12, 48] {
        place.folder.save("in.jsonl", block.repeat(blocks).as_bytes())?;
        let mut job =
            place.folder.command("embed --model model in.jsonl -o out.parquet").stderr(Stdio::null()).spawn()?;
        let (status, peak) = super::serve::process::wait_with_peak(&mut job);
        assert!(status.success());
        peaks.push(peak);
    }
    // Each of a hundred chunks repeats its row's other column.
    let text = text_of(&sequences(&mut rng, [102])[0]);
    place.folder.save("in.jsonl", json!({"text": text, "pad": "a".repeat(4 << 20)}).to_string().as_bytes())?;
    let mut job = place.folder.command("embed --model model in.jsonl --chunk-tokens 3 -o out.parquet");
    let (status, chunked) = super::serve::process::wait_with_peak(&mut job.stderr(Stdio::null()).spawn()?);
    assert!(status.success() && peaks[1].max(chunked) < peaks[0] + (100 << 20), "{peaks:?}, {chunked}");
    Ok(())
}
