//! NVTX ranges and stream names, for nsys and ncu.
//!
//! NVTX has no library. A profiler names its own in `NVTX_INJECTION64_PATH`, and fills in tables
//! of function pointers that the program lends it. We speak that protocol (version 3) directly,
//! because the `nvtx` crate either cannot name streams or needs libclang to build.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

const MODULE_CORE: usize = 1;
const MODULE_CUDA: usize = 2;
const RANGE_START: (usize, usize) = (MODULE_CORE, 5);
const RANGE_END: (usize, usize) = (MODULE_CORE, 7);
const RANGE_PUSH: (usize, usize) = (MODULE_CORE, 9);
const RANGE_POP: (usize, usize) = (MODULE_CORE, 11);
const NAME_STREAM: (usize, usize) = (MODULE_CUDA, 5);
/// The size of each module's table, counting the unused entry 0.
const TABLE_SIZES: [usize; 7] = [0, 16, 9, 15, 7, 16, 7];

type Slot = AtomicPtr<c_void>;
static SLOTS: [[Slot; 16]; 7] = [const { [const { Slot::new(ptr::null_mut()) }; 16] }; 7];

/// The profiler's function for one entry, as type `F`.
///
/// # Safety
/// `F` is the function pointer type that NVTX gives that entry.
unsafe fn callback<F: Copy>((module, id): (usize, usize)) -> Option<F> {
    static ATTACHED: OnceLock<bool> = OnceLock::new();
    if !ATTACHED.get_or_init(|| attach().is_some()) {
        return None;
    }
    let function = SLOTS[module][id].load(Ordering::Relaxed);
    // SAFETY: the caller's condition.
    (!function.is_null()).then(|| unsafe { std::mem::transmute_copy(&function) })
}

fn attach() -> Option<()> {
    type Initialize = unsafe extern "system" fn(extern "system" fn(u32) -> *const c_void) -> c_int;
    let path = std::env::var_os("NVTX_INJECTION64_PATH")?;
    // SAFETY: the variable names an NVTX tool, which has this entry point. It is never unloaded.
    unsafe {
        let tool = Box::leak(Box::new(libloading::Library::new(path).ok()?));
        (tool.get::<Initialize>(b"InitializeInjectionNvtx2").ok()?(export_table) != 0).then_some(())
    }
}

extern "system" fn export_table(id: u32) -> *const c_void {
    #[repr(C)]
    struct Callbacks(usize, unsafe extern "system" fn(c_uint, *mut *const *const Slot, *mut c_uint) -> c_int);
    #[repr(C)]
    struct Version(usize, u32, u32, extern "system" fn(u32));
    extern "system" fn accept_tool_version(_: u32) {}

    static CALLBACKS: Callbacks = Callbacks(size_of::<Callbacks>(), module_table);
    static VERSION: Version = Version(size_of::<Version>(), 3, 0, accept_tool_version);
    match id {
        1 => ptr::from_ref(&CALLBACKS).cast(),
        3 => ptr::from_ref(&VERSION).cast(),
        _ => ptr::null(),
    }
}

/// # Safety
/// `table` and `size` are null or writable.
unsafe extern "system" fn module_table(module: c_uint, table: *mut *const *const Slot, size: *mut c_uint) -> c_int {
    let Some(&entries) = TABLE_SIZES.get(module as usize).filter(|&&entries| entries > 0) else { return 0 };
    let mut addresses: Vec<*const Slot> = SLOTS[module as usize][..entries].iter().map(ptr::from_ref).collect();
    addresses.push(ptr::null());
    // SAFETY: the caller's condition.
    unsafe {
        if let Some(table) = table.as_mut() {
            *table = addresses.leak().as_ptr();
        }
        if let Some(size) = size.as_mut() {
            *size = entries as c_uint;
        }
    }
    1
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// A range on the calling thread, to which profilers attribute the launches within it.
pub struct ThreadRange(std::marker::PhantomData<*const ()>);

impl ThreadRange {
    pub fn push(name: &str) -> Option<Self> {
        // SAFETY: `nvtxRangePushA` has this type, and copies the text.
        unsafe { callback::<unsafe extern "system" fn(*const c_char) -> c_int>(RANGE_PUSH)?(c_text(name).as_ptr()) };
        Some(Self(std::marker::PhantomData))
    }
}

impl Drop for ThreadRange {
    fn drop(&mut self) {
        // SAFETY: `nvtxRangePop` has this type.
        unsafe { callback::<unsafe extern "system" fn() -> c_int>(RANGE_POP).map(|pop| pop()) };
    }
}

/// A range that may end on another thread.
pub struct ProcessRange(u64);

impl ProcessRange {
    pub fn start(name: &str) -> Option<Self> {
        // SAFETY: `nvtxRangeStartA` has this type, and copies the text.
        Some(Self(unsafe {
            callback::<unsafe extern "system" fn(*const c_char) -> u64>(RANGE_START)?(c_text(name).as_ptr())
        }))
    }
}

impl Drop for ProcessRange {
    fn drop(&mut self) {
        // SAFETY: `nvtxRangeEnd` has this type.
        unsafe { callback::<unsafe extern "system" fn(u64)>(RANGE_END).map(|end| end(self.0)) };
    }
}

/// # Safety
/// `stream` is a live `CUstream`.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub unsafe fn name_stream(stream: *mut c_void, name: &str) {
    // SAFETY: `nvtxNameCuStreamA` has this type, and copies the text.
    unsafe {
        callback::<unsafe extern "system" fn(*mut c_void, *const c_char)>(NAME_STREAM)
            .map(|set| set(stream, c_text(name).as_ptr()))
    };
}
