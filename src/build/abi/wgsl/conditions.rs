//! `#if NAME`, `#if NAME in a b`, `#elif`, `#else` and `#endif` for WGSL.

/// Blanks the directives of `source` and the lines that they leave out.
pub fn resolve(source: &str, defined: &[(&str, &str)]) -> Result<String, String> {
    struct Branch {
        active: bool,
        taken: bool,
    }
    let mut open: Vec<Branch> = Vec::new();
    let mut output = String::with_capacity(source.len());
    for (index, line) in source.lines().enumerate() {
        let malformed = || format!("line {}: cannot resolve `{}`", index + 1, line.trim());
        let words: Vec<&str> = line.split_whitespace().collect();
        match words[..] {
            ["#if", ref condition @ ..] => {
                let active = holds(condition, defined).ok_or_else(malformed)?;
                open.push(Branch { active, taken: active });
            }
            [keyword @ ("#elif" | "#else"), ref condition @ ..] => {
                let holds = keyword == "#else" || holds(condition, defined).ok_or_else(malformed)?;
                let branch = open.last_mut().ok_or_else(malformed)?;
                branch.active = holds && !branch.taken;
                branch.taken |= holds;
            }
            ["#endif"] => _ = open.pop().ok_or_else(malformed)?,
            _ if open.iter().all(|branch| branch.active) => output.push_str(line),
            _ => {}
        }
        output.push('\n');
    }
    if open.is_empty() { Ok(output) } else { Err("an `#if` has no `#endif`".into()) }
}

fn holds(condition: &[&str], defined: &[(&str, &str)]) -> Option<bool> {
    let (name, test) = condition.split_first()?;
    let (_, value) = defined.iter().find(|(key, _)| key == name)?;
    match test {
        [] => Some(*value != "0"),
        ["in", choices @ ..] => Some(choices.contains(value)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::resolve;

    #[test]
    fn keeps_one_branch_and_every_line_number() {
        let source = "#if T in u8\na\n#elif T in f16 f32\n#if N\nb\n#else\nc\n#endif\n#else\nd\n#endif\ne";
        assert_eq!(resolve(source, &[("T", "f32"), ("N", "0")]).unwrap(), "\n\n\n\n\n\nc\n\n\n\n\ne\n");
    }

    #[test]
    fn refuses_unknown_names_and_unbalanced_directives() {
        for source in ["#if X\n#endif", "#endif", "#else", "#if N"] {
            assert!(resolve(source, &[("N", "1")]).is_err(), "{source}");
        }
    }
}
