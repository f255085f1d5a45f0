//! The `//@` lines that declare a kernel: its arguments, variants, block size and tiers.

use super::Result;
use crate::build::abi::{DType, Signature, Tier, is_identifier};

pub struct Declaration {
    pub name: String,
    pub args: String,
    pub threads: Option<u32>,
    pub tiers: Vec<Tier>,
    pub variants: Vec<Variant>,
}

/// One choice from each `//@ variant` line.
pub struct Variant {
    /// The kernel's name followed by the choices, as profilers show it.
    pub name: String,
    pub signature: Signature,
    choices: Vec<(String, String)>,
}

impl Variant {
    pub fn constants(&self) -> Vec<(&str, &str)> {
        borrowed(&self.choices)
    }
}

impl Declaration {
    /// Reads the declaration from whichever of a kernel's `sources` holds it.
    pub fn parse<'a>(name: &str, sources: impl Iterator<Item = &'a str>) -> Result<Self> {
        if !is_identifier(name) {
            return Err("the file's stem must be letters, digits and underscores".into());
        }
        let directives =
            |text: &'a str| text.lines().filter_map(|line| line.trim().strip_prefix("//@")).collect::<Vec<_>>();
        let declaring: Vec<_> = sources.map(directives).filter(|lines| !lines.is_empty()).collect();
        let [lines] = &declaring[..] else {
            return Err("exactly one of its source files must have the `//@ args` lines".into());
        };

        let (mut args, mut threads, mut tiers) = (Vec::new(), None, vec![Tier::Sm50]);
        let mut combinations = vec![Vec::new()];
        for line in lines {
            let malformed = || format!("cannot read `//@{line}`");
            match line.trim().split_once(' ').unwrap_or((line.trim(), "")) {
                ("args", list) => args.push(list.trim().trim_end_matches(',')),
                ("threads", count) => {
                    threads = Some(count.trim().parse().ok().filter(|&count| count > 0).ok_or_else(malformed)?)
                }
                ("tiers", list) if !list.is_empty() => {
                    tiers = list.split_whitespace().map(str::parse).collect::<Result<_>>()?
                }
                ("variant", axis) => {
                    let options = parse_axis(axis).ok_or_else(malformed)?;
                    let extend = |base: &Vec<_>| {
                        options.iter().map(|option| [base.clone(), option.clone()].concat()).collect::<Vec<_>>()
                    };
                    combinations = combinations.iter().flat_map(extend).collect();
                }
                _ => return Err(malformed()),
            }
        }

        let args = args.join(", ");
        let variants = combinations.into_iter().map(|choices: Vec<(String, String)>| {
            let suffix = |(key, value): &(String, String)| match DType::parse(value) {
                Some(_) => format!("_{value}"),
                None => format!("_{}{value}", key.to_lowercase()),
            };
            let name = name.to_owned() + &choices.iter().map(suffix).collect::<String>();
            Ok(Variant { name, signature: Signature::parse(&args, &borrowed(&choices))?, choices })
        });
        let variants = variants.collect::<Result<_>>()?;
        Ok(Self { name: name.to_owned(), args, threads, tiers, variants })
    }
}

/// The options of `A/B = f16/f32 f32/f32`. Each value is an element type or a number.
fn parse_axis(text: &str) -> Option<Vec<Vec<(String, String)>>> {
    let (names, options) = text.split_once('=')?;
    let names: Vec<&str> = names.trim().split('/').collect();
    let options = options.split_whitespace().map(|option| {
        let values: Vec<&str> = option.split('/').collect();
        let valid = values.iter().all(|value| DType::parse(value).is_some() || value.parse::<u32>().is_ok());
        (valid && values.len() == names.len())
            .then(|| names.iter().zip(values).map(|(name, value)| (name.to_string(), value.to_owned())).collect())
    });
    options
        .collect::<Option<Vec<_>>>()
        .filter(|options| !options.is_empty() && names.iter().all(|name| is_identifier(name)))
}

fn borrowed(choices: &[(String, String)]) -> Vec<(&str, &str)> {
    choices.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
}
