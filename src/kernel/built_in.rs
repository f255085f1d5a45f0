//! The library's own kernels in the language, each written for a launch's types when it is first needed.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use smallvec::SmallVec;

use super::context::Context;
use super::ir::Settings;
use super::launch::Definition;
use super::parameters::{Bound, Parameters};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::Result;
use crate::runtime::Stream;
use crate::runtime::recent::Recent;

/// A checked kernel that is specialised by a value of `V`.
pub struct BuiltIn<V, P> {
    /// It is part of the cache's key, so no two kernels may share one.
    pub name: &'static str,
    pub threads: usize,
    /// A plain function, so that the variant and the types are all that its code can depend on.
    pub body: fn(Context, V, P),
}

/// All that a value feeds to a hasher, so that variants of any type can share one cache.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Key(SmallVec<[u8; 128]>);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("a key is compared whole")
    }
}

impl<V: Hash, P: Parameters> BuiltIn<V, P> {
    pub fn launch(&self, stream: &Stream, variant: V, grid: Grid, arguments: P::Arguments<'_>) -> Result<()> {
        static DEFINITIONS: LazyLock<Recent<Key, Arc<Definition>>> = LazyLock::new(|| Recent::new(512));
        let (arguments, mut key) = (P::bind(arguments), Key::default());
        let dtype = |argument: &Bound<'_>| match argument {
            Bound::Read(tensor, _) => tensor.dtype(),
            Bound::Write(tensor, _) => tensor.dtype(),
            Bound::Value(dtype, _) => *dtype,
        };
        let dtypes: SmallVec<[DType; 8]> = arguments.iter().map(dtype).collect();
        (self.name, self.threads, &dtypes, &variant).hash(&mut key);
        let definition = DEFINITIONS.get(&key, || {
            let settings = Settings::new(format!("{}_{}", self.name, dtypes[0]), self.threads);
            Definition::new(settings, &dtypes, |k, parameters| (self.body)(k, variant, parameters)).map(Arc::new)
        })?;
        // SAFETY: the kernel is checked, and its key holds its name and the arguments' types.
        unsafe { definition.launch(stream, grid, arguments) }
    }
}
