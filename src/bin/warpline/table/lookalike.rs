//! Notices a file of records that is about to be read as plain text. It only warns, and never changes the reading.

use std::collections::BTreeMap;

/// What the file looks like and what to do about it, from its name's suffix and its first lines.
pub fn advice(suffix: &str, lines: &[String]) -> Option<&'static str> {
    let first = lines.iter().map(|line| line.trim()).find(|line| !line.is_empty())?;
    let opens_json = |opening: char| {
        first.strip_prefix(opening).is_some_and(|rest| rest.is_empty() || rest.trim_start().starts_with(['{', '"']))
    };
    if serde_json::from_str::<BTreeMap<String, serde::de::IgnoredAny>>(first).is_ok() {
        Some("JSON Lines; to embed each line's \"text\" field, pass --input-format jsonl")
    } else if suffix == "json" || opens_json('[') || opens_json('{') {
        Some("JSON; save it as JSON Lines, with one {\"text\": ...} on each line, and pass --input-format jsonl")
    } else if matches!(suffix, "csv" | "tsv") || b",\t;|".iter().any(|&delimiter| is_table(lines, delimiter)) {
        Some(
            "a table (CSV or TSV), whose header and other columns are embedded too; name the column of texts with --column, or pass --input-format csv",
        )
    } else if ["<?xml", "<!doctype", "<html"].iter().any(|opening| first.to_lowercase().starts_with(opening)) {
        Some("XML or HTML, whose tags are embedded too; save the texts alone")
    } else {
        None
    }
}

/// Most records of a table have the same number of fields. Prose can too, but it puts a space after a comma, which a
/// table's first full record does not.
fn is_table(lines: &[String], delimiter: u8) -> bool {
    let text = lines.join("\n");
    let mut options = csv::ReaderBuilder::new();
    let reader = options.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let records: Vec<_> = reader.into_records().map_while(Result::ok).collect();
    let alike = |fields: usize| records.iter().filter(move |record| record.len() == fields);
    let usual = records.iter().map(|record| record.len()).max_by_key(|&fields| (alike(fields).count(), fields));
    let (fields, count) = usual.map_or((0, 0), |fields| (fields, alike(fields).count()));
    let is_spaced = alike(fields).take(1).flatten().any(|field| field.starts_with(' '));
    fields > 1 && count > 1 && 3 * count >= 2 * records.len() && !is_spaced
}
