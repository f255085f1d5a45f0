//! A map's kernel as PTX: addressing, loads and stores.

use super::ptx_step::{self, type_name};
use super::{MAX_RANK, THREADS, packets_per_thread};
use crate::build::abi::{DType, Field, Language, Signature};
use crate::error::{Error, Result};
use crate::expr::trace::{Formula, Kind, Op};
use crate::runtime::Engine;
use crate::runtime::kernels::MapMath;

/// PTX text, and the registers that it has declared.
#[derive(Default)]
pub struct Code {
    text: String,
    names: usize,
}

impl Code {
    pub fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend(["  ", line.as_ref(), "\n"]);
    }

    pub fn declare(&mut self, type_name: &str) -> String {
        self.names += 1;
        let register = format!("%v{}", self.names);
        self.line(format!(".reg .{type_name} {register};"));
        register
    }

    /// A new register, set by `instruction` from `sources`.
    pub fn set(&mut self, type_name: &str, instruction: &str, sources: &[&str]) -> String {
        let register = self.declare(type_name);
        self.line(format!("{instruction} {register}, {};", sources.join(", ")));
        register
    }

    fn word(&mut self, instruction: &str, sources: &[&str]) -> String {
        self.set("b32", instruction, sources)
    }
}

struct Writer<'a> {
    code: Code,
    formula: &'a Formula,
    width: usize,
    fields: Vec<(&'a str, Field)>,
}

/// An operand's packet: the real and imaginary part of each element, widened.
type Packet = Vec<[String; 2]>;

pub fn module(engine: &Engine, name: &str, signature: &Signature, formula: &Formula, width: usize) -> Result<String> {
    let (fields, size) = signature.layout(Language::Cuda);
    let fields = signature.params.iter().map(|param| param.name.as_str()).zip(fields).collect();
    let mut writer = Writer { code: Code::default(), formula, width, fields };
    writer.body();
    let mut text = ".version 8.2\n.target sm_50\n.address_size 64\n".to_owned();
    if formula.steps.iter().any(|step| matches!(step.op, Op::Call(_))) {
        // PTX's own maths is approximate, so the kernel takes the place of the library's entry.
        let library = engine.representation(&MapMath::variants()[0])?.to_string();
        let (before, entry) = library.split_once(".visible .entry").ok_or(Error::Compile("no maths library".into()))?;
        text = before.to_owned() + entry.split_once("\n}").map_or("", |(_, after)| after);
    }
    let body = writer.code.text;
    Ok(text
        + &format!(
            "\n.visible .entry {name}(.param .align 8 .b8 args[{size}]) .maxntid {THREADS}, 1, 1 {{\n{body}}}\n"
        ))
}

impl Writer<'_> {
    /// Item `index` of an argument. Sizes and strides fit the low word of theirs.
    fn argument(&mut self, type_name: &str, name: &str, index: usize) -> String {
        let (_, field) = self.fields.iter().find(|(known, _)| *known == name).expect("`emit::kernel` declares it");
        self.code.set(type_name, &format!("ld.param.{type_name}"), &[&format!("[args+{}]", field.offset + 8 * index)])
    }

    fn body(&mut self) {
        let (formula, turns) = (self.formula, packets_per_thread(self.width));
        let (block, thread) = (self.code.word("mov.u32", &["%ctaid.x"]), self.code.word("mov.u32", &["%tid.x"]));
        let first = self.code.word("mad.lo.u32", &[&block, &(THREADS * turns).to_string(), &thread]);
        let count = self.argument("u32", "packets", 0);
        let last = self.code.word("sub.u32", &[&count, "1"]);
        let packets: Vec<String> =
            (0..turns).map(|turn| self.code.word("add.u32", &[&first, &(turn * THREADS).to_string()])).collect();
        // A thread past the end loads the last packet, which spares the loads a branch.
        let clamped: Vec<String> = packets.iter().map(|packet| self.code.word("min.u32", &[packet, &last])).collect();
        let offsets = self.offsets(&clamped);

        let mut load = |(operand, offset): (usize, &String)| match formula.reads(operand) {
            true => self.load(operand, offset),
            false => Packet::new(),
        };
        let loaded: Vec<Vec<Packet>> =
            offsets.iter().map(|row| row.iter().enumerate().map(&mut load).collect()).collect();
        for ((packet, offsets), loaded) in packets.iter().zip(&offsets).zip(&loaded) {
            let results: Packet = (0..self.width).map(|lane| self.compute(loaded, &offsets[0], lane)).collect();
            let inside = self.code.set("pred", "setp.lt.u32", &[packet, &count]);
            self.store(&inside, &offsets[0], &results);
        }
        self.code.line("ret;");
    }

    /// For each packet, where it starts in each operand. A launch leaves after the axes that it has.
    fn offsets(&mut self, packets: &[String]) -> Vec<Vec<String>> {
        let operands = self.formula.operands.len();
        let mut zeros = |_| (0..operands).map(|_| self.code.word("mov.u32", &["0"])).collect();
        let offsets: Vec<Vec<String>> = packets.iter().map(&mut zeros).collect();
        let (rank, mut rests) = (self.argument("u32", "rank", 0), packets.to_vec());
        let add = |writer: &mut Self, axis: usize, indices: &[String]| {
            let scale = if axis == 0 { writer.width } else { 1 }.to_string();
            for operand in 0..operands {
                let stride = writer.argument("u32", &format!("strides{operand}"), axis);
                let step = writer.code.word("mul.lo.u32", &[&stride, &scale]);
                for (offset, index) in offsets.iter().map(|row| &row[operand]).zip(indices) {
                    writer.code.line(format!("mad.lo.u32 {offset}, {index}, {step}, {offset};"));
                }
            }
        };
        for axis in 0..MAX_RANK - 1 {
            let has_more = self.code.set("pred", "setp.gt.u32", &[&rank, &(axis + 1).to_string()]);
            self.code.line(format!("@{has_more} bra.uni DIVIDE{axis};"));
            add(self, axis, &rests);
            self.code.line(format!("bra.uni LOCATED;\nDIVIDE{axis}:"));
            let len = self.argument("u32", "shape", axis);
            let mut divide = |rest: &mut String| {
                let outer = self.code.word("div.u32", &[rest, &len]);
                let taken = self.code.word("mul.lo.u32", &[&outer, &len]);
                self.code.word("sub.u32", &[&std::mem::replace(rest, outer), &taken])
            };
            let indices: Vec<String> = rests.iter_mut().map(&mut divide).collect();
            add(self, axis, &indices);
        }
        add(self, MAX_RANK - 1, &rests);
        self.code.line("LOCATED:");
        offsets
    }

    fn address(&mut self, operand: usize, offset: &str) -> String {
        let base = self.argument("u64", &format!("x{operand}"), 0);
        self.code.set("u64", "mad.wide.u32", &[offset, &self.formula.operands[operand].size().to_string(), &base])
    }

    fn load(&mut self, operand: usize, offset: &str) -> Packet {
        let (dtype, address) = (self.formula.operands[operand], self.address(operand, offset));
        let space = if operand == 0 { "ld.global" } else { "ld.global.nc" };
        let (size, bytes) = (dtype.size(), dtype.size() * self.width);
        let words: Vec<String> = (0..bytes.div_ceil(4)).map(|_| self.code.declare("b32")).collect();
        if self.width == 1 {
            self.code.line(format!("{space}{}, [{address}];", access(bytes, &words)));
        } else {
            // An operand that repeats along the packet has one element, which is then spread over it.
            let stride = self.argument("u32", &format!("strides{operand}"), 0);
            let (repeats, own) = (self.code.set("pred", "setp.eq.u32", &[&stride, "0"]), size.div_ceil(4));
            self.code.line(format!("@!{repeats} {space}{}, [{address}];", access(bytes, &words)));
            self.code.line(format!("@{repeats} {space}{}, [{address}];", access(size, &words[..own])));
            if size < 4 {
                let selector = if size == 1 { "0x0000" } else { "0x1010" };
                self.code.line(format!("@{repeats} prmt.b32 {0}, {0}, 0, {selector};", words[0]));
            }
            (own..words.len())
                .for_each(|i| self.code.line(format!("@{repeats} mov.b32 {}, {};", words[i], words[i - own])));
        }

        let (parts, name) = (1 + usize::from(dtype.is_complex()), type_name(Kind::of(dtype)));
        let mut part = |lane: usize, part: usize| {
            let byte = lane * size + part % parts * size / parts;
            let (word, shift) = (&words[byte / 4], (byte % 4 * 8).to_string());
            match size / parts {
                8 => self.code.set(name, "mov.b64", &[&format!("{{{word}, {}}}", words[byte / 4 + 1])]),
                4 => self.code.set(name, "mov.b32", &[word]),
                narrow => {
                    let bits = self.code.word("bfe.u32", &[word, &shift, &(8 * narrow).to_string()]);
                    ptx_step::widen(&mut self.code, dtype, bits)
                }
            }
        };
        (0..self.width).map(|lane| [part(lane, 0), part(lane, 1)]).collect()
    }

    fn compute(&mut self, loaded: &[Packet], offset: &str, lane: usize) -> [String; 2] {
        let (steps, mut values) = (&self.formula.steps, Vec::<String>::new());
        for step in steps {
            values.push(match step.op {
                Op::Load { operand, part } => loaded[usize::from(operand)][lane][usize::from(part)].clone(),
                Op::Offset => self.code.word("add.u32", &[offset, &lane.to_string()]),
                Op::Scalar(index) => self.argument(type_name(step.kind), &format!("scalar{index}"), 0),
                _ => {
                    let inputs = step.inputs.map(|id| values.get(usize::from(id)).map_or("", String::as_str));
                    ptx_step::write(&mut self.code, step, steps[usize::from(step.inputs[0])].kind, inputs)
                }
            });
        }
        self.formula.result.map(|id| values[usize::from(id)].clone())
    }

    fn store(&mut self, inside: &str, offset: &str, results: &Packet) {
        let (dtype, mut words) = (self.formula.operands[0], Vec::<String>::new());
        let parts = results.iter().flat_map(|parts| &parts[..1 + usize::from(dtype.is_complex())]);
        for (lane, value) in parts.enumerate() {
            match dtype {
                DType::I64 | DType::F64 | DType::C64 => {
                    let [low, high] = [0; 2].map(|_| self.code.declare("b32"));
                    self.code.line(format!("mov.b64 {{{low}, {high}}}, {value};"));
                    words.extend([low, high]);
                }
                DType::U8 | DType::F16 | DType::BF16 => {
                    let (bits, shift) = (ptx_step::narrow(&mut self.code, dtype, value), lane * dtype.size() % 4 * 8);
                    let word = match words.pop_if(|_| shift > 0) {
                        Some(word) => self.code.word("mad.lo.u32", &[&bits, &(1 << shift).to_string(), &word]),
                        None => bits,
                    };
                    words.push(word);
                }
                _ => words.push(self.code.word("mov.b32", &[value])),
            }
        }
        let (address, access) = (self.address(0, offset), access(dtype.size() * self.width, &words));
        let (suffix, registers) = access.split_once(' ').unwrap_or_default();
        self.code.line(format!("@{inside} st.global{suffix} [{address}], {registers};"));
    }
}

/// The type and the registers of a load or store of `bytes`.
fn access(bytes: usize, words: &[String]) -> String {
    match bytes {
        ..=4 => format!(".u{} {}", 8 * bytes, words[0]),
        _ => format!(".v{}.b32 {{{}}}", bytes / 4, words.join(", ")),
    }
}
