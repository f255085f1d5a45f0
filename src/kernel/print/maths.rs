//! The accurate functions that a kernel calls. PTX's own are approximate, and WGSL's are loose.

use std::sync::LazyLock;

use crate::build::abi::Tier;
use crate::runtime::kernels::MathsLibrary;

pub const WGSL: &str = include_str!("../../../shaders/lib/math.wgsl");
/// Inlining a longer function would slow the compiler more than calling it slows the kernel.
const MAX_LINES_TO_INLINE: usize = 90;

/// The tables and functions of `cuda/kernel/maths_library.cu`. Each begins with a directive at the start of a line, and
/// no line within one does, so the PTX can be split there.
static ITEMS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let library = MathsLibrary::variants()[0].ptx_at(Tier::Sm50).unwrap_or_default();
    library.split("\n.").map(String::from).collect()
});

/// PTX that sets `result` to a function of `arguments`, all of the type `kind`.
pub fn ptx_call(function: &str, kind: &str, arguments: &[&str], result: &str) -> String {
    let name = format!("math_{function}_{kind}");
    let item = ITEMS.iter().find(|item| defined_name(item) == Some(&name));
    if let Some(inlined) = item.and_then(|item| inline(item, &name, arguments, result)) {
        return inlined;
    }
    let (slots, bits) = (&["x", "y"][..arguments.len()], &kind[1..]);
    let pass = |(slot, value)| format!(".param .b{bits} {slot}; st.param.{kind} [{slot}], {value}; ");
    let (passed, list) = (String::from_iter(slots.iter().zip(arguments).map(pass)), slots.join(", "));
    format!("{{ {passed}.param .b{bits} z; call (z), {name}, ({list}); ld.param.{kind} {result}, [z]; }}")
}

/// A short function's body, with moves in place of its parameters. The driver inlines none that is called more than
/// once, and calls keep a thread's elements from overlapping.
fn inline(item: &str, name: &str, arguments: &[&str], result: &str) -> Option<String> {
    let (_, body) = item.split_once("\n{")?;
    let (body, _) = body.split_once("\tret;").filter(|(_, after)| after.trim_start().starts_with('}'))?;
    if body.lines().count() > MAX_LINES_TO_INLINE || body.contains(".local") || body.contains("call") {
        return None;
    }
    let mut body = body.replace("ld.param.", "mov.").replace("st.param.", "mov.").replace("[func_retval0+0]", result);
    for (number, argument) in arguments.iter().enumerate() {
        body = body.replace(&format!("[{name}_param_{number}]"), argument);
    }
    (!body.contains("retval")).then(|| format!("{{{body}}}"))
}

/// The tables and functions that `body` names, each before its first use.
pub fn ptx_needed_by(body: &str) -> String {
    let (mut needed, mut users) = (Vec::new(), vec![body]);
    while let Some(user) = users.pop() {
        let is_used = |item: &&str| defined_name(item).is_some_and(|name| user.contains(name)) && *item != user;
        for item in ITEMS.iter().map(String::as_str).filter(is_used) {
            needed.retain(|known| *known != item);
            needed.push(item);
            users.push(item);
        }
    }
    needed.iter().rev().map(|item| format!(".{item}\n")).collect()
}

/// The name of a table, or of a function that has its body here.
fn defined_name(item: &str) -> Option<&str> {
    let head = match item.split_once(' ')?.0 {
        "func" if item.contains('{') => item.lines().next()?.strip_suffix('(')?,
        "global" => item.split('[').next()?,
        _ => return None,
    };
    head.rsplit(' ').next()
}
