//! Reads what a launch needs to know of a PTX entry.

use super::{Field, Language, Signature};

/// From the parameters of entry `name` up to the next entry or function, without comments.
pub fn entry(ptx: &str, name: &str) -> Result<String, String> {
    let (mut code, mut rest) = (String::new(), ptx);
    while let Some((before, after)) = rest.split_once('/') {
        code.extend([before, " "]);
        let end = if after.starts_with('/') {
            "\n"
        } else if after.starts_with('*') {
            "*/"
        } else {
            ""
        };
        rest = after.split_once(end).map_or("", |(_, rest)| rest);
    }
    code.push_str(rest);
    let own = code
        .split(".entry")
        .skip(1)
        .find_map(|entry| entry.trim_start().strip_prefix(name)?.trim_start().strip_prefix('('));
    own.and_then(|own| own.split(".func").next())
        .map(Into::into)
        .ok_or_else(|| format!("the PTX has no entry named `{name}`"))
}

/// Where each parameter of an [`entry`] lies in the signature's CUDA layout.
///
/// The entry may take the arguments one by one, or all in one struct.
pub fn parameters(entry: &str, name: &str, signature: &Signature) -> Result<Vec<Field>, String> {
    let list = entry.split(')').next().unwrap_or_default();
    let sizes: Vec<usize> = list
        .split(',')
        .filter(|param| !param.trim().is_empty())
        .map(|param| size_of_param(param).ok_or_else(|| format!("cannot read `{}` of `{name}`", param.trim())))
        .collect::<Result<_, _>>()?;

    let (fields, size) = signature.layout(Language::Cuda);
    let declared: Vec<usize> = fields.iter().map(|field| field.size).collect();
    if sizes == declared {
        Ok(fields)
    } else if sizes == [size] && list.contains('[') {
        Ok(vec![Field { offset: 0, size }])
    } else {
        Err(format!("`{name}` takes parameters of {sizes:?} bytes, but its declared arguments are {declared:?}"))
    }
}

/// The size of `.param .u64 x` or of `.param .align 8 .b8 x[24]`.
fn size_of_param(param: &str) -> Option<usize> {
    let bits: usize = param
        .split('.')
        .find_map(|word| word.split_whitespace().next()?.strip_prefix(['b', 'u', 's', 'f'])?.parse().ok())?;
    let count = match param.split_once('[') {
        Some((_, rest)) => rest.split(']').next()?.trim().parse().ok()?,
        None => 1,
    };
    (bits / 8).checked_mul(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_separate_parameters_or_one_struct() {
        let signature = Signature::parse("x: &[f32], a: f32", &[]).unwrap();
        let count = |ptx| parameters(&entry(ptx, "k")?, "k", &signature).map(|fields| fields.len());
        assert_eq!(count(".entry k2(.param .u32 a) {} .entry k (.param .u64 x, // (\n.param .f32 a)"), Ok(2));
        assert_eq!(count(".visible .entry k(\n.param .align 8 .b8 k_param_0[16]\n)"), Ok(1));
        assert!(count(".entry k(.param .f32 a, .param .u64 x)").unwrap_err().contains("[4, 8]"));
        assert!(count(".entry other()").unwrap_err().contains("no entry"));
    }

    #[test]
    fn an_entry_has_neither_comments_nor_its_neighbours() {
        let ptx = ".entry a() { one; } .entry b() { /* one; // */ two; // one /*\n three; } .func c() { one; }";
        assert_eq!(Vec::from_iter(entry(ptx, "b").unwrap().split_whitespace()), [")", "{", "two;", "three;", "}"]);
    }
}
