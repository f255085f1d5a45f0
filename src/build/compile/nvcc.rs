//! Compiles each variant of a CUDA kernel to PTX at each of its tiers, unless the cache has it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, thread};

use super::declaration::Declaration;
use super::outputs::{Outputs, publish};
use super::source::Source;
use super::{Result, at, cuda_prelude, write};
use crate::build::abi::{Signature, Tier, ptx};

const FLAGS: [&str; 4] = ["--ptx", "--std=c++17", "-O3", "-Wno-deprecated-gpu-targets"];

/// For each variant, its zlib-compressed PTX at each tier.
pub type PtxFiles = Vec<Vec<(Tier, PathBuf)>>;

pub struct PtxBuild {
    out_dir: PathBuf,
    outputs: Outputs,
    jobs: Vec<Job>,
}

struct Job {
    source: PathBuf,
    entry: String,
    prelude: String,
    signature: Signature,
    threads: Option<u32>,
    tier: Tier,
    output: PathBuf,
}

impl PtxBuild {
    pub fn new(out_dir: &Path, cache: Option<&Path>) -> Self {
        Self { out_dir: out_dir.to_owned(), outputs: Outputs::new(out_dir.join("ptx"), cache), jobs: Vec::new() }
    }

    /// Names the files that will hold this kernel's PTX once `finish` has run.
    pub fn add(&mut self, source: &Source, declaration: &Declaration) -> Result<PtxFiles> {
        let preludes: Vec<String> = declaration.variants.iter().map(cuda_prelude::generate).collect();
        let entry = self.outputs.entry(&declaration.name, &FLAGS, source, &preludes);

        let mut files = Vec::new();
        for (variant, prelude) in declaration.variants.iter().zip(preludes) {
            let mut tiers = Vec::new();
            for &tier in &variant.tiers {
                let (output, is_missing) = self.outputs.place(&entry.join(format!("{}.{tier}.ptx.z", variant.name)))?;
                if is_missing {
                    self.jobs.push(Job {
                        source: source.path().to_owned(),
                        entry: variant.name.clone(),
                        prelude: prelude.clone(),
                        signature: variant.signature.clone(),
                        threads: variant.threads,
                        tier,
                        output: output.clone(),
                    });
                }
                tiers.push((tier, output));
            }
            files.push(tiers);
        }
        Ok(files)
    }

    /// Compiles what the cache lacked, and removes what earlier builds left behind.
    pub fn finish(self) -> Result<()> {
        self.outputs.prune()?;
        let Some(first) = self.jobs.first() else { return Ok(()) };
        let nvcc = Nvcc::find().map_err(|error| self.outputs.needs(&first.source, "nvcc", &error))?;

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
        let entry = ptx::entry(&text, &job.entry).map_err(at(&job.source))?;
        ptx::parameters(&entry, &job.entry, &job.signature).map_err(at(&job.source))?;
        ptx::threads(&entry, &job.entry, job.threads).map_err(at(&job.source))?;
        publish(&job.output, &miniz_oxide::deflate::compress_to_vec_zlib(without_comment_lines(&text).as_bytes(), 9))
    }
}

/// nvcc marks both ends of each inline `asm`, and those lines take about 4% of a compressed module. The indentation
/// stays, because the kernel language splits its maths library by it.
fn without_comment_lines(ptx: &str) -> String {
    let code = ptx.lines().filter(|line| !line.is_empty() && !line.trim_start().starts_with("//"));
    code.flat_map(|line| [line, "\n"]).collect()
}
