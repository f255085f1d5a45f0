//! Gathers each variant's PTX in `$OUT_DIR/ptx`: from the cache where it matches, else from nvcc.
//!
//! A kernel's folder is named by a hash of all that goes into it, so a stale entry is never found.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, thread};

use sha2::{Digest, Sha256};

use super::declaration::Declaration;
use super::source::Source;
use super::{Result, at, cuda_prelude, watch, write};
use crate::build::abi::{Signature, Tier, ptx};

const FLAGS: [&str; 4] = ["--ptx", "--std=c++17", "-O3", "-Wno-deprecated-gpu-targets"];
const REBUILD: &str = "WARPLINE_REBUILD_PTX";

/// For each variant, its zlib-compressed PTX at each tier.
pub type PtxFiles = Vec<Vec<(Tier, PathBuf)>>;

pub struct PtxBuild {
    out_dir: PathBuf,
    cache: Option<PathBuf>,
    rebuild: bool,
    folders: Vec<PathBuf>,
    jobs: Vec<Job>,
}

struct Job {
    source: PathBuf,
    entry: String,
    prelude: String,
    signature: Signature,
    tier: Tier,
    output: PathBuf,
}

impl PtxBuild {
    pub fn new(out_dir: &Path, cache: Option<&Path>) -> Self {
        println!("cargo:rerun-if-env-changed={REBUILD}");
        cache.filter(|cache| cache.exists()).inspect(|cache| watch(cache));
        let rebuild = env::var_os(REBUILD).is_some_and(|value| value == "1");
        Self {
            out_dir: out_dir.to_owned(),
            cache: cache.map(Path::to_owned),
            rebuild,
            folders: Vec::new(),
            jobs: Vec::new(),
        }
    }

    /// Names the files that will hold this kernel's PTX once `finish` has run.
    pub fn add(&mut self, source: &Source, declaration: &Declaration) -> Result<PtxFiles> {
        let preludes: Vec<String> =
            declaration.variants.iter().map(|variant| cuda_prelude::generate(variant, declaration.threads)).collect();
        let mut hash = Sha256::new_with_prefix(FLAGS.join(" "));
        source.files.iter().map(|(_, text)| text).chain(&preludes).for_each(|text| hash.update(text));
        let folder = format!("{}-{:.16}", declaration.name, format!("{:x}", hash.finalize()));
        let out_folder = self.out_dir.join("ptx").join(&folder);

        let mut files = Vec::new();
        for (variant, prelude) in declaration.variants.iter().zip(preludes) {
            let mut tiers = Vec::new();
            for &tier in &declaration.tiers {
                let file = format!("{}.{tier}.ptx.z", variant.name);
                let output = out_folder.join(&file);
                let cached =
                    self.cache.as_ref().map(|cache| cache.join(&folder).join(&file)).filter(|path| path.exists());
                match cached {
                    Some(cached) if !self.rebuild => write(&output, fs::read(&cached).map_err(at(&cached))?)?,
                    None if !self.rebuild && output.exists() => {}
                    _ => self.jobs.push(Job {
                        source: source.path().to_owned(),
                        entry: variant.name.clone(),
                        prelude: prelude.clone(),
                        signature: variant.signature.clone(),
                        tier,
                        output: output.clone(),
                    }),
                }
                tiers.push((tier, output));
            }
            files.push(tiers);
        }
        self.folders.push(out_folder);
        Ok(files)
    }

    /// Compiles what the cache lacked, and removes what earlier builds left behind.
    pub fn finish(self) -> Result<()> {
        for entry in fs::read_dir(self.out_dir.join("ptx")).into_iter().flatten().flatten() {
            let path = entry.path();
            if !self.folders.contains(&path) {
                fs::remove_dir_all(&path).map_err(at(&path))?;
            }
        }
        let Some(first) = self.jobs.first() else { return Ok(()) };
        let nvcc = Nvcc::find().map_err(|error| {
            let why = if self.rebuild { format!("{REBUILD} is set") } else { "no cached PTX matches it".into() };
            format!(
                "{} needs nvcc, because {why}. Put nvcc on PATH or name it in NVCC ({error})",
                first.source.display()
            )
        })?;

        let workers = env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok()).unwrap_or(1);
        let queue = Mutex::new(self.jobs.iter());
        let next = || queue.lock().ok()?.next();
        let work = || std::iter::from_fn(next).try_for_each(|job| nvcc.compile(job, &self.out_dir));
        thread::scope(|scope| {
            let workers: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| worker.join().map_err(|_| "a compile thread panicked")?)
        })
    }
}

struct Nvcc {
    path: PathBuf,
    host_compiler: PathBuf,
}

impl Nvcc {
    fn find() -> Result<Self> {
        println!("cargo:rerun-if-env-changed=NVCC");
        // PTX is the same for every target, so even a cross build uses the host's compiler.
        let host = env::var("HOST").map_err(|_| "HOST is not set")?;
        let locate = |cuda| {
            let mut build = cc::Build::new();
            build.cpp(true).cuda(cuda).host(&host).target(&host).opt_level(3).cargo_warnings(false);
            build.try_get_compiler().map(|tool| tool.path().to_owned()).map_err(|error| error.to_string())
        };
        let nvcc = Self { path: locate(true)?, host_compiler: locate(false)? };
        Command::new(&nvcc.path).arg("--version").output().map_err(at(&nvcc.path))?;
        Ok(nvcc)
    }

    fn compile(&self, job: &Job, out_dir: &Path) -> Result<()> {
        let scratch = |ending| out_dir.join("nvcc").join(format!("{}.{}.{ending}", job.entry, job.tier));
        let (prelude, plain) = (scratch("h"), scratch("ptx"));
        write(&prelude, &job.prelude)?;
        let mut command = Command::new(&self.path);
        command.args(FLAGS).arg(format!("-arch=compute_{}", job.tier)).arg("-ccbin").arg(&self.host_compiler);
        command.arg("-include").arg(&prelude).arg(&job.source).arg("-o").arg(&plain);
        let output = command.output().map_err(at(&self.path))?;
        let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if !output.status.success() {
            return Err(format!("nvcc failed on `{}` at tier {}:\n{log}", job.entry, job.tier));
        }
        log.lines().filter(|line| !line.trim().is_empty()).for_each(|line| println!("cargo:warning={line}"));

        let text = fs::read_to_string(&plain).map_err(at(&plain))?;
        ptx::parameters(&text, &job.entry, &job.signature).map_err(at(&job.source))?;
        // Renamed into place, so that an interrupted build leaves no half file to be trusted later.
        let partial = job.output.with_extension("partial");
        write(&partial, miniz_oxide::deflate::compress_to_vec_zlib(text.as_bytes(), 9))?;
        fs::rename(&partial, &job.output).map_err(at(&job.output))
    }
}
