//! What the tests share: targets, outcomes, and child processes.

pub mod array;
pub mod number;
pub mod polling;
pub mod slow;

use std::process::{Command, Output, Stdio};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use warpline::{Audit, BackendPreference, Engine, EngineBuilder, Stream, Tier};

/// Names the function that a child process runs in place of the tests.
pub const CHILD: &str = "WARPLINE_TEST_CHILD";

pub enum Stop {
    /// The target's back end is not here.
    Missing(String),
    /// The test does not apply to this device or host.
    Skip(String),
    Failed(String),
}

impl<E: std::error::Error> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

pub type Outcome<T = ()> = Result<T, Stop>;
pub type Case = (&'static str, fn(&Target) -> Outcome);

/// Defines `cases`, which lists this module's tests.
macro_rules! cases {
    ($($name:ident),* $(,)?) => {
        pub fn cases() -> Vec<$crate::support::Case> {
            vec![$((concat!(module_path!(), "::", stringify!($name)), $name)),*]
        }
    };
}

/// Asserts that a result is an error of one kind, whose message holds the given words.
macro_rules! assert_fails {
    ($result:expr, $kind:ident $(, $words:expr)*) => {
        match $result {
            Err(error @ warpline::Error::$kind { .. }) => {
                $(assert!(error.to_string().contains($words), "{error} lacks {:?}", $words);)*
                drop(error);
            }
            Err(error) => panic!("wanted {}, got {error:?}", stringify!($kind)),
            Ok(_) => panic!("wanted {}, got success", stringify!($kind)),
        }
    };
}
pub(crate) use {assert_fails, cases};

/// Under compute-sanitizer a kernel is hundreds of times slower, so the tests of all candidates take fewer cases.
pub fn is_sanitized() -> bool {
    std::env::var_os("WARPLINE_SANITIZED").is_some()
}

pub fn skip_unless(condition: bool, why: &str) -> Outcome {
    if condition { Ok(()) } else { Err(Stop::Skip(why.into())) }
}

pub struct Target {
    pub name: &'static str,
    pub backend: BackendPreference,
    pub tier: Option<Tier>,
    audit: Audit,
    engine: OnceLock<warpline::Result<Engine>>,
    /// Further engines, whose guards are yet to be checked.
    unchecked: Mutex<Vec<Engine>>,
}

pub static AUTO: Target = Target::new("auto", BackendPreference::Auto, None, Audit::Coverage);
pub static TARGETS: [Target; 5] = targets(Audit::Coverage);
/// For the tests of kernels. Guards change an engine's timing and its use of memory, which other tests watch.
pub static GUARDED: [Target; 5] = targets(Audit::Guards);

const fn targets(audit: Audit) -> [Target; 5] {
    [
        Target::new("cuda", BackendPreference::Cuda, None, audit),
        Target::new("tier80", BackendPreference::Cuda, Some(Tier::Sm80), audit),
        Target::new("tier75", BackendPreference::Cuda, Some(Tier::Sm75), audit),
        Target::new("tier50", BackendPreference::Cuda, Some(Tier::Sm50), audit),
        Target::new("wgpu", BackendPreference::Wgpu, None, audit),
    ]
}

impl Target {
    const fn new(name: &'static str, backend: BackendPreference, tier: Option<Tier>, audit: Audit) -> Self {
        Self { name, backend, tier, audit, engine: OnceLock::new(), unchecked: Mutex::new(Vec::new()) }
    }

    pub fn backend_name(&self) -> String {
        format!("{:?}", self.backend).to_lowercase()
    }

    pub fn is_required(&self) -> bool {
        let required = std::env::var("WARPLINE_REQUIRE").unwrap_or_default();
        required.contains(&self.backend_name()) || (self.backend == BackendPreference::Auto && !required.is_empty())
    }

    /// For a test that needs an engine of its own.
    pub fn builder(&self) -> EngineBuilder {
        let builder = Engine::builder().backend(self.backend).poison_allocations(true).audit(Audit::Coverage);
        // The older tiers get the shared memory of an L4 and of a T4, so that those cards' plans run.
        match self.tier {
            Some(tier @ Tier::Sm80) => builder.max_tier(tier).max_shared_memory(99 << 10),
            Some(tier @ Tier::Sm75) => builder.max_tier(tier).max_shared_memory(64 << 10),
            Some(tier) => builder.max_tier(tier),
            None => builder,
        }
    }

    pub fn open(&self) -> Outcome<&Engine> {
        // Tests share this engine, and on a software adapter one of them can hold its only queue for over a minute.
        let builder = || self.builder().audit(self.audit).max_stall(Duration::from_secs(600));
        let engine = self.engine.get_or_init(|| builder().build());
        engine.as_ref().map_err(|error| Stop::Missing(error.to_string()))
    }

    /// An engine of a test's own, with the guards that the shared one has.
    pub fn open_with(&self, options: impl FnOnce(EngineBuilder) -> EngineBuilder) -> Outcome<Engine> {
        let engine = options(self.builder().audit(self.audit)).build()?;
        self.unchecked.lock().unwrap().push(engine.clone());
        Ok(engine)
    }

    /// Fails if a kernel has written outside a view since the last call.
    pub fn check_guards(&self) -> Outcome {
        let own = std::mem::take(&mut *self.unchecked.lock().unwrap());
        for engine in own.iter().chain([self.open()?]) {
            if let Some(kernel) = engine.overrunning_kernel()? {
                return Err(Stop::Failed(format!("kernel `{kernel}` wrote outside its view")));
            }
        }
        Ok(())
    }

    /// A stream of the engine that this target's tests share.
    pub fn stream(&self) -> Outcome<Stream> {
        Ok(self.open()?.stream()?)
    }

    /// This binary again, to run the function `name` on this back end.
    pub fn child(&self, name: &str) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(CHILD, name).env("WARPLINE_BACKEND", self.backend_name());
        command
    }
}

/// A tuning file for this engine's device.
pub fn tuning_file(engine: &Engine, rates: serde_json::Value) -> Outcome<tempfile::NamedTempFile> {
    let (info, file) = (engine.info(), tempfile::NamedTempFile::new()?);
    let device = serde_json::json!({
        "name": info.device, "backend": info.backend.to_string(),
        "tier": info.capabilities.tier.map(|tier| tier.to_string()), "shared_bytes": info.capabilities.shared_bytes,
    });
    std::fs::write(
        &file,
        format!("{:#}", serde_json::json!({"warpline_tuning": 1, "device": device, "rates": rates})),
    )?;
    Ok(file)
}

/// Runs a process to its end, and fails if it hangs.
pub fn finish(command: &mut Command) -> Outcome<Output> {
    let (stdout, stderr) = (tempfile::NamedTempFile::new()?, tempfile::NamedTempFile::new()?);
    let mut child = command.stdin(Stdio::null()).stdout(stdout.reopen()?).stderr(stderr.reopen()?).spawn()?;
    let start = Instant::now();
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Output { status, stdout: std::fs::read(stdout)?, stderr: std::fs::read(stderr)? });
        }
        if start.elapsed() > Duration::from_secs(120) {
            child.kill()?;
            child.wait()?;
            return Err(Stop::Failed(format!("{command:?} hung")));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Runs a process that must succeed, and gives its output.
pub fn succeed(command: &mut Command) -> Outcome<String> {
    let Output { status, stdout, stderr } = finish(command)?;
    assert!(status.success(), "{command:?} ended with {status}:\n{}", String::from_utf8_lossy(&stderr));
    Ok(String::from_utf8(stdout)?)
}
