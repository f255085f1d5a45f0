//! The methods that every kind of model has.

/// Implements `load` and the accessors for a wrapper of an `Arc<Service>`.
macro_rules! shared_methods {
    ($model:ident, $task:expr, $(#[$load:meta])*) => {
        impl $model {
            $(#[$load])*
            ///
            /// # Errors
            /// - [`Unsupported`](crate::Error::Unsupported), by name, for an architecture, a setting or a type that is
            ///   not implemented. `docs/models.md` lists those that are.
            /// - [`Io`](crate::Error::Io) for a missing file, and [`Corrupt`](crate::Error::Corrupt) for a damaged one.
            /// - [`InvalidInput`](crate::Error::InvalidInput) if the path is no folder, or an option does not apply.
            /// - [`OutOfMemory`](crate::Error::OutOfMemory) if the model does not fit the device.
            #[doc(alias = "from_pretrained")]
            pub fn load(
                engine: &$crate::Engine,
                folder: impl AsRef<std::path::Path>,
                options: $crate::embed::Options,
            ) -> $crate::Result<Self> {
                Self::load_on(std::slice::from_ref(engine), folder, options)
            }

            /// As [`load`](Self::load), with a copy of the model on each engine. They take their batches from one
            /// queue, as each is ready, and share the threads that tokenise.
            ///
            /// # Errors
            /// Those of [`load`](Self::load), and [`InvalidInput`](crate::Error::InvalidInput) for an empty list.
            pub fn load_on(
                engines: &[$crate::Engine],
                folder: impl AsRef<std::path::Path>,
                options: $crate::embed::Options,
            ) -> $crate::Result<Self> {
                $crate::embed::service::Service::start(engines, folder.as_ref(), $task, options).map(Self)
            }

            /// The model's tokenizer.
            pub fn tokenizer(&self) -> &$crate::embed::Tokenizer {
                self.0.tokenizer()
            }

            /// The type of its activations, and of its weights unless they are quantised.
            pub fn dtype(&self) -> $crate::DType {
                self.0.dtype
            }

            /// The most tokens in a batch of several inputs.
            pub fn batch_tokens(&self) -> usize {
                self.0.batch_tokens()
            }

            /// The calls that are waiting now, and totals of the batches that have run.
            pub fn stats(&self) -> $crate::embed::Stats {
                self.0.stats()
            }
        }

        impl std::fmt::Debug for $model {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($model)).field("dimension", &self.0.width).finish_non_exhaustive()
            }
        }
    };
}
pub(super) use shared_methods;
