//! Infers the type that holds all the values of a JSON field.
//!
//! Arrow's own inference sees a number only once it is rounded, refuses a null in a list of lists or of objects, and
//! names no field in its errors.

use std::collections::BTreeMap;
use std::iter::once;
use std::mem::take;

use anyhow::{Context, Result, bail, ensure};
use arrow_schema::{DataType, Field, Fields};
use serde_json::value::RawValue;

use super::listed;

/// Each level is a recursive call, here and in the writer.
const MAX_DEPTH: usize = 64;
/// Each column takes memory in every row of a batch, and a buffer in the writer.
const MAX_COLUMNS: usize = 1024;
/// A float holds every integer up to this.
const MAX_EXACT: u64 = 1 << f64::MANTISSA_DIGITS;

#[derive(Default)]
pub enum JsonType {
    #[default]
    Null,
    Bool,
    /// An integer that a float holds too.
    Small,
    Integer,
    Float,
    Text,
    List(Box<Self>),
    Object(BTreeMap<String, Self>),
}

impl JsonType {
    pub fn of_object(fields: BTreeMap<String, &RawValue>, depth: usize) -> Result<Self> {
        let field = |(name, value): (String, _)| {
            Self::of(value, depth + 1).with_context(|| in_field(&name)).map(|kind| (name, kind))
        };
        Ok(Self::Object(fields.into_iter().map(field).collect::<Result<_>>()?))
    }

    fn of(value: &RawValue, depth: usize) -> Result<Self> {
        ensure!(depth <= MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
        let json = value.get();
        Ok(match json.as_bytes()[0] {
            b'n' => Self::Null,
            b't' | b'f' => Self::Bool,
            b'"' => Self::Text,
            b'{' => Self::of_object(serde_json::from_str(json)?, depth)?,
            b'[' => {
                let mut kind = Self::Null;
                for item in serde_json::from_str::<Vec<_>>(json)? {
                    kind.widen(Self::of(item, depth + 1)?)?;
                }
                Self::List(kind.into())
            }
            // A number that neither `i64` nor `f64` holds keeps its digits as a string.
            _ => match json.parse::<i64>() {
                Ok(integer) if integer.unsigned_abs() <= MAX_EXACT => Self::Small,
                Ok(_) => Self::Integer,
                Err(_) if json.contains(['.', 'e', 'E']) && json.parse().is_ok_and(f64::is_finite) => Self::Float,
                Err(_) => Self::Text,
            },
        })
    }

    /// Makes this type of record hold those of `other` too.
    pub fn add_records(&mut self, other: Self) -> Result<()> {
        self.widen(other)?;
        if let Self::Object(fields) = &*self
            && self.columns() > MAX_COLUMNS
            && let Some((name, widest)) = fields.iter().max_by_key(|(_, kind)| kind.columns())
        {
            bail!(
                "the keys so far make more than {MAX_COLUMNS} columns, with {} in {}; save an object whose keys vary \
                 as a string or a list, or write OUT.npy",
                widest.columns(),
                in_field(name)
            );
        }
        Ok(())
    }

    fn columns(&self) -> usize {
        match self {
            Self::Object(fields) => fields.values().map(Self::columns).sum::<usize>().max(1),
            Self::List(item) => item.columns(),
            _ => 1,
        }
    }

    fn widen(&mut self, other: Self) -> Result<()> {
        use JsonType::*;
        *self = match (take(self), other) {
            (Null, kind) | (kind, Null) => kind,
            (Object(mut fields), Object(others)) => {
                for (name, other) in others {
                    match fields.get_mut(&name) {
                        Some(kind) => kind.widen(other).with_context(|| in_field(&name))?,
                        None => drop(fields.insert(name, other)),
                    }
                }
                Object(fields)
            }
            (List(mut item), List(other)) => item.widen(*other).map(|()| List(item))?,
            (ours @ (Object(_) | List(_)), other) | (ours, other @ (Object(_) | List(_))) => {
                bail!("it holds {} here and {} earlier, which no column can", other.noun(), ours.noun())
            }
            (Bool, Bool) => Bool,
            (Small, Small) => Small,
            (Small | Integer, Small | Integer) => Integer,
            (Small | Float, Small | Float) => Float,
            _ => Text,
        };
        Ok(())
    }

    fn noun(&self) -> &'static str {
        match self {
            Self::Object(_) => "an object",
            Self::List(_) => "a list",
            _ => "a plain value",
        }
    }

    /// Parquet has no type for a field that is always `{}`, so it is left out.
    pub fn fields(&self) -> Fields {
        let Self::Object(fields) = self else { return Fields::empty() };
        fields.iter().filter_map(|(name, kind)| Some(Field::new(name, kind.in_arrow()?, true))).collect()
    }

    fn in_arrow(&self) -> Option<DataType> {
        Some(match self {
            Self::Null => DataType::Null,
            Self::Bool => DataType::Boolean,
            Self::Small | Self::Integer => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Text => DataType::Utf8,
            Self::List(item) => DataType::new_list(item.in_arrow()?, true),
            Self::Object(_) => DataType::Struct(Some(self.fields()).filter(|fields| !fields.is_empty())?),
        })
    }
}

fn in_field(name: &str) -> String {
    format!("field {}", listed(once(name)))
}
