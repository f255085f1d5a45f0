//! A kernel's description, which belongs to no engine.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::backend::{AutoRepresentation, Capabilities, Module};
use crate::build::abi::{DType, Signature, Tier, is_identifier, ptx, spirv, wgsl};
use crate::error::{Error, Result, require};

/// The block size of a shader that leaves it open: a whole number of subgroups on any GPU.
const DEFAULT_SHADER_THREADS: usize = 256;

/// A kernel in one or more forms: PTX, WGSL or SPIR-V. Each engine compiles the one that suits its
/// device, on first use. `docs/kernels.md` tells how to write one.
pub struct Kernel {
    name: Cow<'static, str>,
    args: Cow<'static, str>,
    constants: &'static [(&'static str, &'static str)],
    threads: Option<u32>,
    /// The shared memory that it declares, which every launch on CUDA gets.
    pub(crate) shared_bytes: usize,
    ptx: Ptx,
    wgsl: Option<Cow<'static, str>>,
    /// Whether the WGSL declares its buffers itself.
    has_bindings: bool,
    spirv: Option<Cow<'static, [u8]>>,
    /// Its address is also the kernel's identity, in an engine's table of loaded programs.
    signature: OnceLock<Result<Arc<Signature>>>,
}

enum Ptx {
    /// Compressed, for each tier at which the code differs.
    Tiered(&'static [(Tier, &'static [u8])]),
    Text(String),
}

/// The forms of a kernel that is loaded at run time, from [`Kernel::builder`].
#[derive(Debug)]
#[must_use]
pub struct KernelBuilder(Kernel);

impl Kernel {
    /// Starts a kernel from code that is known only at run time. `args` is its argument list, such
    /// as `"x: contiguous &[f32], y: contiguous &mut [f32], n: usize"`. Without the word `contiguous`, an
    /// argument takes any view, and the kernel must be told its strides.
    ///
    /// ```
    /// # use warpline::*;
    /// let shader = "@compute @workgroup_size(THREADS) fn main(at: Position) {
    ///     if thread_index(at) < args.n { y_store(thread_index(at), thread_index(at)); }
    /// }";
    /// let engine = Engine::builder().backend(BackendPreference::Wgpu).build()?; // `.ptx` adds a form for CUDA
    /// let kernel = Kernel::builder("count", "y: contiguous &mut [u32], n: usize").wgsl(shader).build()?;
    /// let stream = engine.stream()?;
    /// let mut y = stream.empty::<u32>([3])?;
    /// // SAFETY: the shader writes only the first `n` elements.
    /// unsafe { stream.launch(&kernel, Grid::threads(3), &[Arg::write(&mut y), Arg::index(3)]) }?;
    /// assert_eq!(stream.download(&y).wait()?, [0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn builder(name: impl Into<String>, args: impl Into<String>) -> KernelBuilder {
        let (name, args, ptx) = (name.into().into(), args.into().into(), Ptx::Tiered(&[]));
        KernelBuilder(Self {
            name,
            args,
            constants: &[],
            threads: None,
            shared_bytes: 0,
            ptx,
            wgsl: None,
            has_bindings: false,
            spirv: None,
            signature: OnceLock::new(),
        })
    }

    /// For the code that `warpline::build` generates, and not part of the stable interface.
    ///
    /// # Safety
    /// `spirv` is a valid module.
    #[doc(hidden)]
    #[allow(clippy::too_many_arguments)]
    pub const unsafe fn embedded(
        name: &'static str,
        args: &'static str,
        constants: &'static [(&'static str, &'static str)],
        threads: Option<u32>,
        shared_bytes: usize,
        ptx: &'static [(Tier, &'static [u8])],
        wgsl: Option<&'static str>,
        spirv: Option<&'static [u8]>,
    ) -> Self {
        Self {
            name: Cow::Borrowed(name),
            args: Cow::Borrowed(args),
            constants,
            threads,
            shared_bytes,
            ptx: Ptx::Tiered(ptx),
            wgsl: if let Some(text) = wgsl { Some(Cow::Borrowed(text)) } else { None },
            has_bindings: false,
            spirv: if let Some(bytes) = spirv { Some(Cow::Borrowed(bytes)) } else { None },
            signature: OnceLock::new(),
        }
    }

    /// The name that profilers show.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value of one of its variant's constants.
    pub(crate) fn constant(&self, name: &str) -> Option<&'static str> {
        self.constants.iter().find(|(key, _)| *key == name).map(|(_, value)| *value)
    }

    /// The same, of a constant that is a number.
    pub(crate) fn number(&self, name: &str) -> Option<usize> {
        self.constant(name).map(|value| value.parse().expect("a number"))
    }

    /// The tier of the embedded PTX that a device of this tier would run.
    pub(crate) fn built_for(&self, tier: Tier) -> Option<Tier> {
        self.ptx.embedded_for(tier).map(|(built_for, _)| *built_for)
    }

    /// The PTX that a device of this tier would run.
    pub(crate) fn ptx_at(&self, tier: Tier) -> Option<String> {
        self.ptx.at(tier)
    }

    pub(super) fn signature(&self) -> Result<&Arc<Signature>> {
        let parse = || Signature::parse(&self.args, self.constants).map(Arc::new).map_err(Error::InvalidInput);
        self.signature.get_or_init(parse).as_ref().map_err(Error::clone)
    }

    /// Whether work on one of `dtypes` may need this kernel.
    pub(crate) fn serves(&self, dtypes: &[DType]) -> bool {
        let types = self.signature().map_or(&[][..], |signature| &signature.variant_types);
        types.is_empty() || types.iter().any(|dtype| dtypes.contains(dtype))
    }

    /// The name of each form that was embedded: `wgsl`, `spirv`, or PTX by its tier, as in `ptx80`.
    pub(super) fn forms(&self) -> impl Iterator<Item = String> {
        let shaders = self.wgsl.iter().map(|_| "wgsl").chain(self.spirv.iter().map(|_| "spirv"));
        self.ptx.tiers().iter().map(|(tier, _)| format!("ptx{tier}")).chain(shaders.map(String::from))
    }

    /// The name of the form that a device runs, if it is one of those.
    pub(super) fn form_on(&self, device: &Capabilities) -> Option<String> {
        match device.tier {
            Some(tier) => self.built_for(tier).map(|built_for| format!("ptx{built_for}")),
            None if matches!(self.name, Cow::Owned(_)) => None,
            None => match self.module(device).ok()?.code {
                AutoRepresentation::SpirV(_) => Some("spirv".into()),
                _ => Some("wgsl".into()),
            },
        }
    }

    /// The form that a device with these capabilities runs.
    pub(super) fn module(&self, device: &Capabilities) -> Result<Module<'_>> {
        let (name, signature) = (self.name(), self.signature()?);
        let unsupported = |what: String| Error::Unsupported(format!("kernel `{name}` {what}"));
        let compile_error = |message| Error::Compile(format!("`{name}`: {message}"));
        if let Some(dtype) = [DType::F64, DType::C64, DType::I64]
            .into_iter()
            .find(|&dtype| signature.uses(dtype) && !device.supports(dtype))
        {
            return Err(unsupported(format!("needs {dtype}, which this device lacks")));
        }

        let words =
            self.spirv.as_deref().filter(|_| device.spirv).map(spirv::words).transpose().map_err(compile_error)?;
        let words = words.filter(|words| device.cooperative_matrices || !spirv::needs_cooperative_matrices(words));
        let words = words.filter(|words| device.bfloat16_matrices || !spirv::needs_bfloat16(words));
        if self.shared_bytes > device.shared_bytes && (device.tier.is_some() || words.is_some()) {
            return Err(unsupported(format!(
                "needs {} bytes of shared memory, which this device lacks",
                self.shared_bytes
            )));
        }
        let (code, threads) = match (device.tier, words, &self.wgsl) {
            (Some(tier), ..) => {
                let text =
                    self.ptx.at(tier).ok_or_else(|| unsupported(format!("has no PTX that runs at tier {tier}")))?;
                (AutoRepresentation::Ptx(text), self.threads)
            }
            (None, Some(words), _) => {
                let threads = spirv::check(&words, signature).map_err(compile_error)?;
                (AutoRepresentation::SpirV(words), Some(threads))
            }
            (None, _, Some(source)) => {
                let (text, threads) = self.expand(source, signature, device).map_err(compile_error)?;
                (AutoRepresentation::Wgsl(text), Some(threads))
            }
            _ => return Err(unsupported("has no shader that this device runs".into())),
        };
        if let Some(threads) = threads.filter(|&threads| threads as usize > device.max_threads) {
            return Err(unsupported(format!(
                "has {threads} threads a block, and the device allows {}",
                device.max_threads
            )));
        }
        Ok(Module { name, code, signature, threads })
    }

    /// The whole WGSL module for a device, and the threads in its workgroup.
    fn expand(&self, source: &str, signature: &Signature, device: &Capabilities) -> Result<(String, u32), String> {
        let &Capabilities { subgroups, rounds_halves, fast_math, immediate_bytes, max_threads, .. } = device;
        let small_shared_memory = device.has_small_shared_memory();
        let target = |threads| wgsl::Target {
            subgroups,
            rounds_halves,
            fast_math,
            small_shared_memory,
            immediate_bytes,
            threads,
            has_bindings: self.has_bindings,
        };
        let expand = |threads| wgsl::expand(source, signature, self.constants, target(threads));
        wgsl::fit_workgroup(self.threads, DEFAULT_SHADER_THREADS.min(max_threads) as u32, expand, threads_of_main)
    }
}

#[cfg(feature = "wgpu")]
fn threads_of_main(text: &str) -> Result<u32, String> {
    let module = wgpu::naga::front::wgsl::parse_str(text).map_err(|error| error.emit_to_string(text))?;
    let main = module.entry_points.iter().find(|entry| entry.name == "main").ok_or(wgsl::NEEDS_MAIN)?;
    wgsl::workgroup_threads(main.workgroup_size, main.workgroup_size_overrides.is_some())
}

#[cfg(not(feature = "wgpu"))]
fn threads_of_main(_: &str) -> Result<u32, String> {
    Err("WGSL needs the feature `wgpu`".into())
}

impl Ptx {
    fn tiers(&self) -> &'static [(Tier, &'static [u8])] {
        if let Self::Tiered(tiers) = self { tiers } else { &[] }
    }

    fn embedded_for(&self, tier: Tier) -> Option<&(Tier, &'static [u8])> {
        self.tiers().iter().filter(|(built_for, _)| *built_for <= tier).max_by_key(|(built_for, _)| *built_for)
    }

    #[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
    fn at(&self, tier: Tier) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.clone()),
            #[cfg(feature = "cuda")]
            Self::Tiered(_) => {
                let (_, compressed) = self.embedded_for(tier)?;
                String::from_utf8(miniz_oxide::inflate::decompress_to_vec_zlib(compressed).ok()?).ok()
            }
            #[cfg(not(feature = "cuda"))]
            Self::Tiered(_) => None,
        }
    }
}

impl KernelBuilder {
    /// Fixes the threads in a block. Code that fixes another number is refused. Without this, the
    /// code's own number holds, or else the engine picks one for the device.
    pub fn threads(mut self, threads: u32) -> Self {
        self.0.threads = Some(threads);
        self
    }

    /// PTX with an entry of the kernel's name, which takes the arguments one by one or as a struct.
    pub fn ptx(mut self, text: impl Into<String>) -> Self {
        self.0.ptx = Ptx::Text(text.into());
        self
    }

    /// WGSL with an entry `main`. The engine appends the arguments and bindings.
    pub fn wgsl(mut self, text: impl Into<String>) -> Self {
        self.0.wgsl = Some(text.into().into());
        self
    }

    /// As `wgsl`, for code that declares its own buffers.
    pub(crate) fn wgsl_with_bindings(mut self, text: String) -> Self {
        self.0.has_bindings = true;
        self.wgsl(text)
    }

    /// The shared memory that every launch on CUDA gets.
    pub(crate) fn shared_bytes(mut self, bytes: usize) -> Self {
        self.0.shared_bytes = bytes;
        self
    }

    /// The bytes of a SPIR-V module with an entry `main`, preferred to WGSL on Vulkan.
    ///
    /// # Safety
    /// The module is valid for the device: it goes to the driver unchecked.
    pub unsafe fn spirv(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.0.spirv = Some(bytes.into().into());
        self
    }

    /// Checks the argument list, and that the PTX and SPIR-V agree with it.
    pub fn build(self) -> Result<Kernel> {
        let kernel = self.0;
        require!(
            is_identifier(kernel.name()),
            "a kernel's name is letters, digits and underscores, unlike {:?}",
            kernel.name()
        );
        require!(kernel.threads != Some(0), "a block needs at least one thread");
        let signature = kernel.signature()?;
        if let Ptx::Text(text) = &kernel.ptx {
            let entry = ptx::entry(text, kernel.name()).map_err(Error::Compile)?;
            ptx::parameters(&entry, kernel.name(), signature).map_err(Error::Compile)?;
            ptx::threads(&entry, kernel.name(), kernel.threads).map_err(Error::Compile)?;
        }
        if let Some(bytes) = &kernel.spirv {
            let threads =
                spirv::words(bytes).and_then(|words| spirv::check(&words, signature)).map_err(Error::Compile)?;
            require!(
                kernel.threads.is_none_or(|fixed| fixed == threads),
                "the SPIR-V has {threads} threads a block, unlike the kernel"
            );
        }
        Ok(kernel)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({}({}))", self.name, self.args)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cooperative_modules_have_the_version_that_implies_full_subgroups() {
        let modules = crate::runtime::kernels::all().into_iter().filter_map(|kernel| kernel.spirv.as_deref());
        let mut modules: Vec<_> = modules.map(|bytes| spirv::words(bytes).unwrap()).collect();
        modules.retain(|words| spirv::needs_cooperative_matrices(words));
        assert!(!modules.is_empty() && modules.iter().all(|words| words[1] == 0x0001_0600));
    }
}
