//! Compiles PTX for the device itself, through the driver.

use std::ffi::{CStr, CString, c_void};
use std::path::PathBuf;
use std::ptr;

use super::context::{Context, call};
use super::sys::types::{CUjit_option, CUjit_target_enum, CUjitInputType, CUmodule};
use crate::backend::cache::CacheEntry;
use crate::build::abi::Tier;
use crate::error::{Error, Result};

const LOG_BYTES: usize = 16 << 10;

pub struct Jit {
    target: CUjit_target_enum,
    driver_version: String,
    cache_folder: Option<PathBuf>,
}

impl Jit {
    pub fn new((major, minor): (u32, u32), tier: Tier, driver_version: &str, cache_folder: Option<PathBuf>) -> Self {
        // The enum's values are capabilities, so this also names devices newer than our header.
        let target = if tier == Tier::Sm90a {
            CUjit_target_enum::CU_TARGET_COMPUTE_90A
        } else {
            CUjit_target_enum(major * 10 + minor)
        };
        Self { target, driver_version: driver_version.to_owned(), cache_folder }
    }

    pub fn target_name(&self) -> String {
        match self.target {
            CUjit_target_enum::CU_TARGET_COMPUTE_90A => "sm_90a".into(),
            target => format!("sm_{}", target.0),
        }
    }

    pub fn load(&self, context: &Context, name: &str, ptx: &str) -> Result<CUmodule> {
        let text = CString::new(ptx).map_err(|_| Error::Compile(format!("`{name}`: the PTX holds a NUL byte")))?;
        // The linker ignores `setmaxnreg`, and such a kernel would then spill its registers.
        let Some(folder) = self.cache_folder.as_ref().filter(|_| !ptx.contains("setmaxnreg")) else {
            return self.compile(name, |options| load_image(context, text.as_bytes_with_nul(), options));
        };
        let entry = CacheEntry::new(folder, &[&self.driver_version, &self.target_name(), ptx]);
        if let Some(module) =
            entry.read().and_then(|cubin| load_image(context, &cubin, &mut JitOptions::default()).ok())
        {
            return Ok(module);
        }
        // Only the linker hands back the machine code.
        let cubin = self.compile(name, |options| link(context, &text, options))?;
        entry.write(&cubin);
        load_image(context, &cubin, &mut JitOptions::default())
    }

    /// Tries `attempt` with the target, then without it, for a driver that does not know it.
    fn compile<T>(&self, name: &str, attempt: impl Fn(&mut JitOptions) -> Result<T>) -> Result<T> {
        let run = |target: Option<CUjit_target_enum>| {
            let mut log = vec![0_u8; LOG_BYTES + 1];
            let mut options = JitOptions::default();
            options.add(CUjit_option::CU_JIT_ERROR_LOG_BUFFER, log.as_mut_ptr().cast());
            options.add(CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, ptr::without_provenance_mut(LOG_BYTES));
            if let Some(target) = target {
                options.add(CUjit_option::CU_JIT_TARGET, ptr::without_provenance_mut(target.0 as usize));
            }
            attempt(&mut options).map_err(|error| match error {
                Error::Driver(message) => {
                    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                    Error::Compile(format!("`{name}`: {message}\n{log}").trim_end().to_owned())
                }
                other => other,
            })
        };
        match run(Some(self.target)) {
            Err(Error::Compile(_)) => run(None),
            result => result,
        }
    }
}

#[derive(Default)]
struct JitOptions {
    keys: Vec<CUjit_option>,
    values: Vec<*mut c_void>,
}

impl JitOptions {
    fn add(&mut self, key: CUjit_option, value: *mut c_void) {
        self.keys.push(key);
        self.values.push(value);
    }

    fn raw(&mut self) -> (u32, *mut CUjit_option, *mut *mut c_void) {
        match self.keys.len() {
            0 => (0, ptr::null_mut(), ptr::null_mut()),
            count => (count as u32, self.keys.as_mut_ptr(), self.values.as_mut_ptr()),
        }
    }
}

/// Loads NUL-terminated PTX, or a cubin that the linker made.
fn load_image(context: &Context, image: &[u8], options: &mut JitOptions) -> Result<CUmodule> {
    let (mut module, (count, keys, values)) = (ptr::null_mut(), options.raw());
    // SAFETY: the image is whole, and the options' log buffer outlives the call.
    unsafe { call!(context, cuModuleLoadDataEx(&mut module, image.as_ptr().cast(), count, keys, values)) }?;
    Ok(module)
}

fn link(context: &Context, ptx: &CStr, options: &mut JitOptions) -> Result<Vec<u8>> {
    let (mut state, (count, keys, values)) = (ptr::null_mut(), options.raw());
    let (mut cubin, mut size) = (ptr::null_mut(), 0);
    let (input, text, len) = (CUjitInputType::CU_JIT_INPUT_PTX, ptx.as_ptr().cast_mut().cast(), ptx.count_bytes() + 1);
    // SAFETY: the options outlive the link state, the driver only reads the text, and the cubin is
    // copied before the state that owns it is destroyed.
    unsafe {
        call!(context, cuLinkCreate_v2(count, keys, values, &mut state))?;
        let linked = call!(
            context,
            cuLinkAddData_v2(state, input, text, len, c"ptx".as_ptr(), 0, ptr::null_mut(), ptr::null_mut())
        )
        .and_then(|()| call!(context, cuLinkComplete(state, &mut cubin, &mut size)))
        .map(|()| std::slice::from_raw_parts(cubin.cast::<u8>(), size).to_vec());
        let _ = call!(context, cuLinkDestroy(state));
        linked
    }
}
