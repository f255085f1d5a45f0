//! The crate's one error type.

use std::io;

/// The result of anything that the engine does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. The engine stays usable after every kind but [`Error::DeviceLost`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The arguments are wrong, on any device.
    #[error("{0}")]
    InvalidInput(String),
    /// The request is sound, but this device or this operation cannot serve it.
    #[error("unsupported: {0}")]
    Unsupported(String),
    /// No device fits the engine's options, or a model cannot be downloaded.
    #[error("{0}")]
    Unavailable(String),
    /// A kernel did not compile. Carries the compiler's message.
    #[error("kernel did not compile: {0}")]
    Compile(String),
    /// An allocation does not fit under the pool's cap, or in the device.
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    /// The device did not make room for more work within the engine's `max_stall`, or the queue of a model or an
    /// index is full.
    #[error("overloaded: {0}")]
    Overloaded(String),
    /// A wait passed its deadline. The work itself goes on.
    #[error("timed out waiting for the device")]
    Timeout,
    /// The device faulted. Every later call on this engine fails in the same way.
    #[error("device lost: {0}")]
    DeviceLost(String),
    /// The driver refused a call for another reason.
    #[error("driver error: {0}")]
    Driver(String),
    /// The host could not read or write a file, or start a thread.
    #[error("{0}")]
    Io(String),
    /// Compressed data or a model's file is damaged or cut short. The message names the place.
    #[error("damaged data: {0}")]
    Corrupt(String),
    /// The caller cancelled the work.
    #[error("cancelled")]
    Cancelled,
}

/// The error stays inside, for [`io::Error::downcast`].
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::InvalidInput(_) => io::ErrorKind::InvalidInput,
            Error::Corrupt(_) => io::ErrorKind::InvalidData,
            Error::Unsupported(_) => io::ErrorKind::Unsupported,
            Error::OutOfMemory(_) => io::ErrorKind::OutOfMemory,
            Error::Timeout => io::ErrorKind::TimedOut,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// Returns `Error::InvalidInput` with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::InvalidInput(format!($($message)+)));
        }
    };
}
pub(crate) use require;
