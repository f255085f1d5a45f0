//! JSON Lines. A blank line is a row too, so that row i is line i.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use arrow_json::ReaderBuilder;
use arrow_json::reader::infer_json_schema_from_iterator;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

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

/// The types that hold every line's fields.
pub fn infer_schema(file: &File, name: &str) -> Result<Schema> {
    let records = lines::read(file, |line| {
        let mut record = object::<Value>(&line)?.unwrap_or_else(|| Value::Object(Default::default()));
        if !matches!(record[name], Value::Null | Value::String(_)) {
            text(&line, name)?;
        }
        quote_large_integers(&mut record);
        Ok(record)
    });
    let (mut fault, mut number) = (None, 0_u64);
    let records = records.inspect(|_| number += 1).map_while(|record| record.map_err(|error| fault = Some(error)).ok());
    let schema = infer_json_schema_from_iterator(records.map(Ok));
    let schema = schema.with_context(|| format!("line {number}: a field's type does not fit the earlier lines'"))?;
    let fields = without_empty_objects(schema.fields());
    match fault {
        Some(error) => Err(error),
        None if fields.is_empty() => Ok(Schema::new(vec![Field::new(name, DataType::Utf8, true)])),
        None => Ok(Schema::new(fields)),
    }
}

/// An id past `i64` would make its column one of floats, and lose digits.
fn quote_large_integers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_u64() && !number.is_i64() => *value = number.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(quote_large_integers),
        Value::Object(fields) => fields.values_mut().for_each(quote_large_integers),
        _ => {}
    }
}

/// Parquet has no type for a field that is `{}` on every line.
fn without_empty_objects(fields: &Fields) -> Fields {
    fn pruned(field: &FieldRef) -> Option<FieldRef> {
        let kind = match field.data_type() {
            DataType::Struct(inner) => {
                DataType::Struct(Some(without_empty_objects(inner)).filter(|it| !it.is_empty())?)
            }
            DataType::List(item) => DataType::List(pruned(item)?),
            other => other.clone(),
        };
        Some(Arc::new(Field::clone(field).with_data_type(kind)))
    }
    fields.iter().filter_map(pruned).collect()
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
            error.context(format!("line {}: a field's type does not fit the other lines'", first + faulty))
        })
    }))
}
