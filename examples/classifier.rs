//! Trains a network with one hidden layer to tell which of three rings a point lies in. The data,
//! the weights and every step stay on the device.

use warpline::ops::{self, Activation, Epilogue};
use warpline::{Engine, Result, Stream, Tensor};

const POINTS: usize = 512;
const HIDDEN: usize = 32;
const CLASSES: usize = 3;
const RATE: f32 = 0.3;
const MOMENTUM: f32 = 0.9;

/// How training went.
#[derive(Debug)]
pub struct Report {
    /// The loss before the first step.
    pub first_loss: f32,
    /// The loss before the last.
    pub last_loss: f32,
    /// The share of unseen points that the network gets right.
    pub accuracy: f32,
}

struct Parameter {
    value: Tensor<f32>,
    velocity: Tensor<f32>,
}

impl Parameter {
    fn new(stream: &Stream, shape: &[usize], scale: f32, seed: u64) -> Result<Self> {
        let value = ops::map(stream, &ops::normal::<f32>(stream, shape, seed)?, |x| x * scale)?;
        Ok(Self { value, velocity: stream.zeros(shape)? })
    }

    fn descend(&mut self, stream: &Stream, gradient: &Tensor<f32>) -> Result<()> {
        ops::map_in_place(stream, &mut self.velocity, gradient, |v, g| MOMENTUM * v + g)?;
        ops::map_in_place(stream, &mut self.value, &self.velocity, |w, v| w - RATE * v)
    }
}

/// Points in the plane, and the ring that each lies in.
fn data(stream: &Stream, seed: u64) -> Result<(Tensor<f32>, Tensor<u32>)> {
    let points = ops::normal::<f32>(stream, [POINTS, 2], seed)?;
    let squares = ops::sum(stream, &ops::map(stream, &points, |x| x * x)?, 1)?;
    Ok((points, ops::map(stream, &squares, |r| r.gt(0.8).cast::<u32>() + r.gt(2.2).cast::<u32>())?))
}

/// The hidden layer before and after its activation, and the logits.
fn forward(stream: &Stream, [w1, b1, w2, b2]: &[Parameter; 4], x: &Tensor<f32>) -> Result<[Tensor<f32>; 3]> {
    let before = ops::matmul_fused(stream, x, &w1.value, Epilogue::new().bias(&b1.value))?;
    let hidden = ops::activate(stream, Activation::Gelu, &before)?;
    let logits = ops::matmul_fused(stream, &hidden, &w2.value, Epilogue::new().bias(&b2.value))?;
    Ok([before, hidden, logits])
}

/// Runs `steps` of gradient descent, at least one.
pub fn train(stream: &Stream, steps: usize) -> Result<Report> {
    let (x, labels) = data(stream, 1)?;
    let classes = stream.upload(&[0_u32, 1, 2], [CLASSES])?;
    let one_hot = ops::map(stream, (&labels.reshape([POINTS, 1])?, &classes), |(l, c)| l.eq(c).cast::<f32>())?;
    let mut network = [
        Parameter::new(stream, &[2, HIDDEN], 1.0, 2)?,
        Parameter::new(stream, &[HIDDEN], 0.5, 3)?,
        Parameter::new(stream, &[HIDDEN, CLASSES], 0.1, 4)?,
        Parameter::new(stream, &[CLASSES], 0.0, 5)?,
    ];

    let mut losses = Vec::new();
    for _ in 0..steps {
        let [before, hidden, logits] = forward(stream, &network, &x)?;
        losses.push(ops::cross_entropy(stream, &logits, &one_hot)?);
        let d_logits = ops::cross_entropy_grad(stream, &logits, &one_hot)?;
        let d_hidden = ops::matmul(stream, &d_logits, &network[2].value.t())?;
        let d_before = ops::activation_grad(stream, Activation::Gelu, &before, &d_hidden)?;
        let gradients = [
            ops::matmul(stream, &x.t(), &d_before)?,
            ops::sum(stream, &d_before, 0)?,
            ops::matmul(stream, &hidden.t(), &d_logits)?,
            ops::sum(stream, &d_logits, 0)?,
        ];
        network.iter_mut().zip(&gradients).try_for_each(|(parameter, gradient)| parameter.descend(stream, gradient))?;
    }

    let (unseen, answers) = data(stream, 6)?;
    let guesses = ops::argmax(stream, &forward(stream, &network, &unseen)?[2], 1)?;
    let right = ops::map(stream, (&guesses, &answers), |(guess, answer)| guess.eq(answer).cast::<f32>())?;
    let value = |scalar: &Tensor<f32>| stream.download(scalar).wait().map(|values| values[0]);
    let accuracy = value(&ops::mean(stream, &right, None)?)?;
    Ok(Report { first_loss: value(&losses[0])?, last_loss: value(&losses[steps - 1])?, accuracy })
}

fn main() -> Result<()> {
    let Report { first_loss, last_loss, accuracy } = train(&Engine::builder().build()?.stream()?, 300)?;
    println!(
        "the loss fell from {first_loss:.3} to {last_loss:.3}; {:.1}% of unseen points are right",
        accuracy * 100.0
    );
    Ok(())
}
