//! The wheel's native module. `warpline/models.py` gives it sentence-transformers' names, NumPy and Arrow.

mod call;
mod errors;
mod interrupt;

use std::path::PathBuf;

use pyo3::prelude::*;
use warpline::embed::{Download, Embedder, Input, Options, Reranker};
use warpline::{BackendPreference, DType, Engine, EngineBuilder, Error};

use call::Call;
use errors::exception;

/// A call is about a batch of short texts.
const INPUTS_PER_MULTIPROCESSOR: usize = 16;

/// The fields of `Settings` in `warpline/models.py`.
#[derive(FromPyObject)]
struct Settings {
    model: PathBuf,
    revision: String,
    device: Option<String>,
    dtype: Option<String>,
    max_length: Option<usize>,
}

enum Kind {
    Embedder(Embedder),
    Reranker(Reranker),
}

#[pyclass(frozen, get_all)]
#[derive(Clone)]
struct Facts {
    /// The hash of the revision, if the model came from the hub.
    commit: Option<String>,
    device: String,
    width: usize,
    max_tokens: usize,
    call_inputs: usize,
}

#[pyclass(frozen)]
struct Model {
    kind: Kind,
    #[pyo3(get)]
    facts: Facts,
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, settings: Settings, is_reranker: bool) -> PyResult<Self> {
        interrupt::run_aside(py, move || settings.load(is_reranker))?.map_err(|error| exception(error, 0))
    }

    /// Starts on texts, or for a reranker on pairs. `first` is the number of the first, for messages.
    fn submit(
        &self,
        py: Python<'_>,
        inputs: Vec<Bound<'_, PyAny>>,
        first: usize,
        prompt: Option<String>,
        prompt_name: Option<String>,
    ) -> PyResult<Call> {
        let prompted = |input| match (&prompt, &prompt_name) {
            (Some(text), _) => Input::prompt(input, text),
            (None, Some(name)) => Input::prompt_name(input, name),
            (None, None) => input,
        };
        let (numbered, mut call) = (inputs.iter().zip(first..), Call::default());
        match &self.kind {
            Kind::Embedder(model) => {
                let texts = numbered.map(|(text, row)| errors::text(text, row)).collect::<PyResult<Vec<_>>>()?;
                py.detach(|| call.push(first, model.embed(prompted(Input::texts(texts))).map(|found| found.values)));
            }
            Kind::Reranker(model) => {
                let pairs = numbered.map(|(pair, row)| errors::pair(pair, row)).collect::<PyResult<Vec<_>>>()?;
                py.detach(|| {
                    let mut first = first;
                    // The model merges the calls of different queries into batches.
                    for run in pairs.chunk_by(|a, b| a[0] == b[0]) {
                        let passages = prompted(Input::texts(run.iter().map(|[_, passage]| passage)));
                        call.push(first, model.score(&run[0][0], passages).map(|found| found.values));
                        first += run.len();
                    }
                });
            }
        }
        Ok(call)
    }
}

impl Settings {
    fn load(&self, is_reranker: bool) -> warpline::Result<Model> {
        let (options, engine) = (self.options()?, self.engine()?);
        let is_folder = self.model.is_absolute();
        let folder = match is_folder {
            true => self.model.clone(),
            false => Download::new(self.model.to_string_lossy()).revision(&self.revision).fetch()?,
        };
        let (width, max_tokens, kind) = if is_reranker {
            let model = Reranker::load(&engine, &folder, options)?;
            (1, model.tokenizer().max_tokens(), Kind::Reranker(model))
        } else {
            let model = Embedder::load(&engine, &folder, options)?;
            (model.dimension(), model.max_tokens(), Kind::Embedder(model))
        };
        let commit = folder.file_name().filter(|_| !is_folder).map(|name| name.to_string_lossy().into());
        let info = engine.info();
        let device = format!("{} ({}{})", info.device, info.backend, if info.software { ", software" } else { "" });
        let call_inputs = INPUTS_PER_MULTIPROCESSOR * info.capabilities.multiprocessors;
        Ok(Model { kind, facts: Facts { commit, device, width, max_tokens, call_inputs } })
    }

    fn options(&self) -> warpline::Result<Options> {
        // Each Python thread bounds its own calls in flight, and should wait its turn and not be refused.
        let options = Options::new().queue_bytes(usize::MAX / 4).max_tokens(self.max_length.unwrap_or(usize::MAX));
        match self.dtype.as_deref() {
            None => Ok(options),
            Some("float16") => Ok(options.dtype(DType::F16)),
            Some("bfloat16") => Ok(options.dtype(DType::BF16)),
            Some("float32") => Ok(options.dtype(DType::F32)),
            Some(other) => Err(Error::InvalidInput(format!("dtype is {other:?}, not float16, bfloat16 or float32"))),
        }
    }

    fn engine(&self) -> warpline::Result<Engine> {
        let Some(device) = &self.device else { return Engine::builder().build() };
        let unknown = || Error::InvalidInput(format!("device is {device:?}, not cuda, wgpu, cuda:N or wgpu:N"));
        let (backend, number) = device.split_once(':').map_or((&device[..], None), |(name, n)| (name, Some(n)));
        let backend: BackendPreference = backend.parse().map_err(|_| unknown())?;
        let number = number.map(str::parse).transpose().map_err(|_| unknown())?;
        number.into_iter().fold(Engine::builder().backend(backend), EngineBuilder::device).build()
    }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Call, Facts, Model};

    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
