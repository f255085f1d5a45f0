//! Watches a stream of vibration samples, and reports each tone that starts or stops.
//!
//! The machine is simulated: a shaft and a gear hum under noise, and a bearing begins to ring.

use std::f64::consts::TAU;

use warpline::fft::{self, Keep, Sparse, Window};
use warpline::{Engine, Result};

const RATE: f64 = 25_600.0;
const BLOCK: usize = 8192;
const BEARING_HERTZ: f64 = 3_217.0;
const FAULT_SECONDS: f64 = 2.56;

fn sensor() -> impl Iterator<Item = f32> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..).map(move |sample| {
        let seconds = f64::from(sample) / RATE;
        let tone = |hertz: f64| (TAU * hertz * seconds).sin();
        let bearing = if seconds < FAULT_SECONDS { 0.0 } else { 0.1 * tone(BEARING_HERTZ) };
        (tone(49.7) + 0.4 * tone(1_143.1) + bearing + rng.f64() - 0.5) as f32
    })
}

fn main() -> Result<()> {
    let stream = Engine::builder().build()?.stream()?;
    // The window keeps a strong tone from leaking over a weak one, and each wide peak counts once.
    let options = Sparse::new(Keep::AboveNoise).window(Window::Blackman).local_maxima(true);
    let (mut samples, mut known) = (sensor(), Vec::new());
    for block in 0..16 {
        let signal: Vec<f32> = samples.by_ref().take(BLOCK).collect();
        let peaks = fft::peaks(&stream, &stream.upload(&signal, [BLOCK])?, options).wait()?.remove(0);
        for (event, these, those) in [("starts", &peaks.indices, &known), ("stops", &known, &peaks.indices)] {
            for &index in these.iter().filter(|index| those.iter().all(|other| index.abs_diff(*other) > 1)) {
                let (seconds, hertz) = ((block * BLOCK) as f64 / RATE, peaks.frequency(index)[0] * RATE);
                println!("{seconds:5.2} s: a tone {event} at {hertz:.0} Hz");
            }
        }
        known = peaks.indices;
    }
    Ok(())
}
