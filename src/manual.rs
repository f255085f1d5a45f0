//! Makes doctests of the manual's Rust samples. `scripts/check_manual.py` runs the others, and fails if a page is
//! missing here.

#[doc = include_str!("../README.md")]
struct Readme;

#[doc = include_str!("../docs/compression.md")]
struct Compression;

#[doc = include_str!("../docs/downloads.md")]
struct Downloads;

#[doc = include_str!("../docs/embedding.md")]
struct Embedding;

#[doc = include_str!("../docs/fft.md")]
struct Fft;

#[doc = include_str!("../docs/index.md")]
struct Index;

#[doc = include_str!("../docs/kernels.md")]
struct Kernels;

#[doc = include_str!("../docs/language.md")]
struct Language;

#[doc = include_str!("../docs/models.md")]
struct Models;

#[doc = include_str!("../docs/nn.md")]
struct Nn;

#[doc = include_str!("../docs/operations.md")]
struct Operations;

#[doc = include_str!("../docs/profiling.md")]
struct Profiling;

#[doc = include_str!("../docs/service.md")]
struct Service;
