//! JSON Lines. A blank line is a row too, so that row i is line i.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use arrow_json::ReaderBuilder;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::json_type::JsonType;
use super::{BATCH_ROWS, Batches, in_batches, lines, listed};

/// One field of a line. The others are only checked to be JSON.
pub fn text(line: &str, name: &str) -> Result<Option<String>> {
    let Some(fields) = object::<BTreeMap<String, &RawValue>>(line)? else { return Ok(Some(String::new())) };
    let Some(field) = fields.get(name) else {
        bail!("missing field `{name}`; give --column one of {}", listed(fields.keys()))
    };
    serde_json::from_str(field.get()).map_err(|error| {
        let message = error.to_string();
        anyhow!("{}", message.rsplit_once(" at line ").map_or(&message[..], |(cause, _)| cause))
    })
}

/// `None` for a blank line.
fn object<'a, T: Deserialize<'a>>(line: &'a str) -> Result<Option<T>> {
    match line.trim_start().chars().next() {
        None => Ok(None),
        Some('{') => serde_json::from_str(line).map_err(|error| {
            let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
            let is_special = rest.starts_with("NaN") || rest.starts_with("Infinity");
            let advice = if is_special { "; JSON has no NaN or Infinity, so write null" } else { "" };
            // The parser counts lines of its own.
            anyhow!("{}{advice}", error.to_string().replace(" at line 1 column ", " at column "))
        }),
        Some('[') => bail!("it is not a JSON object but an array; put one {{\"text\": \"...\"}} on each line"),
        Some(_) => bail!("it is not a JSON object, such as {{\"text\": \"...\"}}"),
    }
}

/// The type that holds every line.
pub fn infer(file: &File, name: &str) -> Result<JsonType> {
    let mut all = JsonType::Null;
    let widen = |line: String| {
        let Some(fields) = object::<BTreeMap<String, &RawValue>>(&line)? else { return Ok(()) };
        if fields.get(name).is_some_and(|field| !field.get().starts_with(['"', 'n'])) {
            text(&line, name)?;
        }
        all.add_records(JsonType::of_object(fields, 0)?)
    };
    lines::read(file, widen).collect::<Result<()>>()?;
    Ok(all)
}

/// The column of texts is of strings, even if it has none.
pub fn schema(records: &JsonType, name: &str) -> Schema {
    let (fields, texts) = (records.fields(), Arc::new(Field::new(name, DataType::Utf8, true)));
    let typed = fields.iter().map(|field| if field.name() == name { &texts } else { field }.clone());
    Schema::new(if fields.is_empty() { vec![texts.clone()] } else { typed.collect() })
}

pub fn batches(file: File, schema: SchemaRef) -> Batches<'static> {
    let records = lines::read(file, |line| Ok(if line.trim().is_empty() { "{}".into() } else { line }));
    let mut before = 0;
    Box::new(in_batches(records, String::len).map(move |lines| {
        let decode = |lines: &[String]| {
            let builder = ReaderBuilder::new(schema.clone()).with_batch_size(BATCH_ROWS).with_coerce_primitive(true);
            let mut decoder = builder.build_decoder()?;
            lines.iter().try_for_each(|line| decoder.decode(line.as_bytes()).map(drop))?;
            decoder.flush()?.context("a batch has rows")
        };
        let (lines, first) = (lines?, before + 1);
        before += lines.len();
        decode(&lines).map_err(|error| {
            let faulty = lines.chunks(1).position(|line| decode(line).is_err()).unwrap_or(0);
            error.context(format!("line {}", first + faulty))
        })
    }))
}
