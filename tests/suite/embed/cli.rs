//! `warpline embed`.

use std::fs::{self, File};

use fastrand::Rng;
use serde_json::json;

use super::{CLOSE, SMALL, Saved, sequences, text_of};
use crate::runtime::cli::Folder;
use crate::support::{Outcome, Target, cases, finish, succeed};

cases![
    row_i_is_line_i_however_the_file_was_saved,
    the_input_format_is_chosen_or_doubted,
    a_missing_prompt_and_a_reranker_are_warned_of,
    a_malformed_line_is_named_and_the_old_output_kept
];

fn rows(folder: &Folder<'_>) -> Outcome<(Vec<u64>, Vec<f32>)> {
    let file = npyz::NpyFile::new(File::open(folder.path().join("out.npy"))?)?;
    Ok((file.shape().to_vec(), file.into_vec()?))
}

fn row_i_is_line_i_however_the_file_was_saved(target: &Target) -> Outcome {
    let (saved, folder) = (Saved::new(SMALL)?, Folder::new(target)?);
    let count = if target.open()?.info().software { 301 } else { 11_001 };
    // Some are empty, and the last is not.
    let texts = sequences(&mut Rng::with_seed(133), (1..=count).map(|i| 2 + i % 4));
    let lines: Vec<String> = texts.iter().map(|ids| text_of(ids)).collect();
    let record = |(i, line): (usize, &String)| {
        if line.is_empty() && i % 3 == 0 { "\n".into() } else { format!("{}\n", json!({"id": i, "text": line})) }
    };
    let utf16 = format!("\u{feff}{}\r\n", lines.join("\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [(&str, Vec<u8>); 4] = [
        ("plain.txt", lines.join("\n").into()),
        ("marked.txt", format!("\u{feff}{}\r\n", lines.join("\r\n")).into()),
        ("wide.txt", utf16),
        ("records.JSONL", lines.iter().enumerate().map(record).collect::<String>().into()),
    ];
    let embed = |name: &str| {
        let mut command = folder.command(&format!("embed {name} -o out.npy"));
        command.arg("--model").arg(saved.path());
        command
    };
    for (name, contents) in files {
        folder.save(name, &contents)?;
        succeed(&mut embed(name))?;
        let (shape, values) = rows(&folder)?;
        assert_eq!(shape, [count as u64, SMALL.hidden as u64], "{name}");
        saved.assert_embeds(&values, &texts, CLOSE);
    }
    folder.save("two.txt", b"\n\n")?;
    assert!(embed("-").stdin(File::open(folder.path().join("two.txt"))?).output()?.status.success());
    assert_eq!(rows(&folder)?.0[0], 2);
    succeed(&mut embed("-"))?;
    assert_eq!(rows(&folder)?.0, [0, SMALL.hidden as u64]);
    Ok(())
}

fn the_input_format_is_chosen_or_doubted(target: &Target) -> Outcome {
    let (saved, folder) = (Saved::new(SMALL)?, Folder::new(target)?);
    saved.model.save(folder.path())?;
    let records = "{\"text\": \"5 6\"}\n{\"text\": \"7\"}\n";
    folder.save("records", records.as_bytes())?;
    let mut command = folder.command("embed - --input-format jsonl --model . -o -");
    let piped = command.stdin(File::open(folder.path().join("records"))?).output()?;
    folder.save("out.npy", &piped.stdout)?;
    saved.assert_embeds(&rows(&folder)?.1, &[vec![2, 5, 6, 3], vec![2, 7, 3]], CLOSE);

    let files = [
        ("records.json", records, "--input-format jsonl"),
        ("array", "[\n  \"5\",\n  \"6\"\n]\n", "looks like JSON;"),
        ("sheet", "Report\r\nid;text\r\n1;\"5;\n6\"\r\n2;7\r\n", "a table"),
        ("column.CSV", "text\n5\n", "a table"),
        ("prose.txt", "[1] Yes, we can\nNo, thanks\n{a} Well, 1,000\n", ""),
        ("gaps.txt", "5\n \n6\n\n", "2 of its 4 texts are blank"),
        ("records.jsonl --input-format text", records, ""),
    ];
    for (input, contents, words) in files {
        folder.save(input.split(' ').next().unwrap(), contents.as_bytes())?;
        let said = folder.warnings(&format!("embed {input} --model . -o out.npy"))?;
        assert!(said.contains(words) && said.is_empty() == words.is_empty(), "{input}: {said}");
        assert_eq!(rows(&folder)?.0[0], contents.lines().count() as u64);
    }
    Ok(())
}

fn a_missing_prompt_and_a_reranker_are_warned_of(target: &Target) -> Outcome {
    let folder = Folder::new(target)?;
    Saved::new(SMALL)?.model.save(folder.path())?;
    folder.save("texts", b"5\n")?;
    let line = "embed texts --model . -o out.npy --prompt-name query";
    assert!(folder.warnings(line)?.contains("no text for the prompt \"query\""));
    folder.save("config_sentence_transformers.json", br#"{"prompts": {"query": "9 "}}"#)?;
    assert_eq!(folder.warnings(line)?, "");

    let mut config: serde_json::Value = serde_json::from_slice(&fs::read(folder.path().join("config.json"))?)?;
    config["architectures"] = json!(["BertForSequenceClassification"]);
    folder.save("config.json", config.to_string().as_bytes())?;
    assert!(folder.warnings(line)?.contains("reranker"));
    folder.save("chat_template.jinja", b"{{ messages }}")?;
    assert!(folder.warnings(line)?.contains("chat template"));
    config["auto_map"] = json!({"AutoModel": "own.BertModel"});
    folder.save("config.json", config.to_string().as_bytes())?;
    assert!(folder.warnings(line)?.contains("remote code"));
    Ok(())
}

fn a_malformed_line_is_named_and_the_old_output_kept(target: &Target) -> Outcome {
    let (saved, folder) = (Saved::new(SMALL)?, Folder::new(target)?);
    let long = "5\n".repeat(70) + &"7 ".repeat(600);
    let files: [(&str, &[u8], &str); 9] = [
        ("a.jsonl", b"{\"text\": \"5\"}\n{\"text\": 5}\n", "line 2: invalid type"),
        ("b.jsonl", b"\n\n{\"body\": \"5\"}", "line 3: missing field `text`"),
        ("c.jsonl", b"[\"5\"]", "line 1: it is not a JSON object"),
        ("latin.txt", b"5\ncaf\xe9\n", "line 2: it is not UTF-8"),
        ("wide.txt", b"5\0\n\0", "UTF-16"),
        ("old.txt", b"5\r6\r7", "CR alone"),
        ("huge.txt", &[b'5'; 17 << 20], "line 1: it is longer than 16 MiB"),
        ("long.txt", long.as_bytes(), "line 71 is longer than the model's 514 tokens"),
        ("out.npy", b"old", "also the output"),
    ];
    folder.save("out.npy", b"old")?;
    for (name, contents, words) in files {
        folder.save(name, contents)?;
        let output =
            finish(folder.command(&format!("embed {name} -o out.npy --no-truncate")).arg("--model").arg(saved.path()))?;
        let message = String::from_utf8(output.stderr)?;
        assert!(
            output.status.code() == Some(1) && message.lines().count() == 1 && message.contains(words),
            "{message}"
        );
        assert_eq!(fs::read(folder.path().join("out.npy"))?, b"old");
    }
    Ok(())
}
