//! Checks a SPIR-V module's bindings and push constants against a signature.

use std::collections::BTreeSet;

use super::{Language, ParamKind, Signature};

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;
const OP_ENTRY_POINT: u32 = 15;
const OP_EXECUTION_MODE: u32 = 16;
const OP_CAPABILITY: u32 = 17;
const OP_TYPE_STRUCT: u32 = 30;
const OP_TYPE_POINTER: u32 = 32;
const OP_DECORATE: u32 = 71;
const OP_MEMBER_DECORATE: u32 = 72;
const CAPABILITY_COOPERATIVE_MATRIX: u32 = 6022;
const MODE_LOCAL_SIZE: u32 = 17;
const DECORATION_BINDING: u32 = 33;
const DECORATION_DESCRIPTOR_SET: u32 = 34;
const DECORATION_OFFSET: u32 = 35;
const STORAGE_PUSH_CONSTANT: u32 = 9;

/// The words of a `.spv` file.
pub fn words(bytes: &[u8]) -> Result<Vec<u32>, String> {
    let (words, rest) = bytes.as_chunks::<4>();
    let words: Vec<u32> = words.iter().map(|word| u32::from_le_bytes(*word)).collect();
    if !rest.is_empty() || words.len() < HEADER_WORDS || words[0] != MAGIC {
        return Err("not a little-endian SPIR-V module".into());
    }
    Ok(words)
}

pub fn needs_cooperative_matrices(words: &[u32]) -> bool {
    // A module opens with its capabilities, each an instruction of two words.
    let mut capabilities = words[HEADER_WORDS..].chunks_exact(2).take_while(|pair| pair[0] == 2 << 16 | OP_CAPABILITY);
    capabilities.any(|pair| pair[1] == CAPABILITY_COOPERATIVE_MATRIX)
}

/// Checks the module's interface, and returns the threads in its workgroup.
pub fn check(words: &[u32], signature: &Signature) -> Result<u32, String> {
    let (mut threads, mut has_main, mut push_struct) = (None, false, None);
    let mut bindings = BTreeSet::new();
    let (mut member_offsets, mut wrappers) = (Vec::new(), Vec::new());

    let mut rest = &words[HEADER_WORDS..];
    while let Some(head) = rest.first() {
        let (instruction, tail) = rest
            .split_at_checked((head >> 16) as usize)
            .filter(|(instruction, _)| !instruction.is_empty())
            .ok_or("the SPIR-V module is cut off")?;
        match (head & 0xffff, &instruction[1..]) {
            (OP_ENTRY_POINT, &[_, _, name, 0, ..]) => has_main |= name.to_le_bytes() == *b"main",
            (OP_EXECUTION_MODE, &[_, MODE_LOCAL_SIZE, x @ (1..), 1, 1]) => threads = Some(x),
            (OP_DECORATE, &[_, DECORATION_BINDING, binding]) => drop(bindings.insert(binding as usize)),
            (OP_DECORATE, &[_, DECORATION_DESCRIPTOR_SET, (1..)]) => {
                return Err("only descriptor set 0 is bound".into());
            }
            (OP_MEMBER_DECORATE, &[of, _, DECORATION_OFFSET, offset]) => member_offsets.push((of, offset as usize)),
            (OP_TYPE_STRUCT, &[outer, inner]) => wrappers.push((outer, inner)),
            (OP_TYPE_POINTER, &[_, STORAGE_PUSH_CONSTANT, pointee])
                if member_offsets.iter().any(|(of, _)| *of == pointee) =>
            {
                push_struct.get_or_insert(pointee);
            }
            _ => {}
        }
        rest = tail;
    }

    let buffers = signature.buffers().count();
    if let Some(binding) = bindings.last().filter(|&&binding| binding >= buffers) {
        return Err(format!("the module uses binding {binding}, but {buffers} buffers are declared"));
    }
    if let Some(block) = push_struct {
        let offsets_of = |id| -> Vec<usize> {
            member_offsets.iter().filter(|(of, _)| *of == id).map(|(_, offset)| *offset).collect()
        };
        // Some compilers wrap the block in a struct of one member.
        let inner = wrappers.iter().find(|(outer, _)| *outer == block).map(|(_, inner)| offsets_of(*inner));
        let found = inner.filter(|offsets| !offsets.is_empty()).unwrap_or_else(|| offsets_of(block));
        let declared = declared_offsets(signature);
        if found != declared {
            return Err(format!(
                "the module's push constants lie at {found:?}, but the declared arguments at {declared:?}"
            ));
        }
    }
    threads.filter(|_| has_main).ok_or_else(|| "the module needs an entry `main` with a local size of (n, 1, 1)".into())
}

fn declared_offsets(signature: &Signature) -> Vec<usize> {
    let fields = signature.layout(Language::Shader).0;
    let members = signature.params.iter().zip(fields).flat_map(|(param, field)| {
        let step = if matches!(param.kind, ParamKind::Indices(_)) { 4 } else { field.size };
        (field.offset..field.offset + field.size).step_by(step)
    });
    members.collect()
}
