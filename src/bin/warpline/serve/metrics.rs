//! Prometheus metrics. Those that start with `te_` have text-embeddings-inference's names and buckets.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{
    Histogram, IntCounter, IntCounterVec, IntGauge, Result, exponential_buckets, register_histogram,
    register_int_counter, register_int_counter_vec, register_int_gauge,
};
use warpline::embed::Times;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::new().expect("the names are valid and distinct"));

pub struct Metrics {
    pub requests: IntCounterVec,
    pub successes: IntCounterVec,
    pub failures: IntCounterVec,
    pub durations: Durations,
    pub input_length: Histogram,
    pub queue_size: IntGauge,
    pub batch_size: Histogram,
    pub batch_tokens: Histogram,
    pub batch_duration: Histogram,
    pub responses: IntCounterVec,
    pub connections: IntGauge,
    pub urgent: IntCounter,
    embed: Inputs,
    predict: Inputs,
}

#[derive(Clone, Copy)]
pub enum Work {
    Embed,
    Predict,
}

/// The metrics that count each input of a request.
pub struct Inputs {
    pub count: IntCounter,
    pub success: IntCounter,
    pub durations: Durations,
}

/// Histograms of the total time, and of the time in tokenising, in the queue and in inference.
pub struct Durations([Histogram; 4]);

fn seconds(name: String, help: &str) -> Result<Histogram> {
    register_histogram!(name, help, exponential_buckets(1.5e-5, 1.5, 35)?)
}

fn counts(name: &str, help: &str, doublings: usize) -> Result<Histogram> {
    register_histogram!(name, help, exponential_buckets(1.0, 2.0, doublings)?)
}

impl Durations {
    fn new(prefix: &str) -> Result<Self> {
        Ok(Self([
            seconds(format!("{prefix}_duration"), "Seconds in all")?,
            seconds(format!("{prefix}_tokenization_duration"), "Seconds until the inputs had their tokens")?,
            seconds(format!("{prefix}_queue_duration"), "Seconds from then until their batch began")?,
            seconds(format!("{prefix}_inference_duration"), "Seconds in their batch")?,
        ]))
    }

    pub fn observe(&self, total: Duration, times: Times) {
        let parts = [total, times.tokenizing, times.waiting, times.running];
        self.0.iter().zip(parts).for_each(|(histogram, time)| histogram.observe(time.as_secs_f64()));
    }
}

impl Inputs {
    fn new(prefix: &str) -> Result<Self> {
        Ok(Self {
            count: register_int_counter!(format!("{prefix}_count"), "Inputs given to a model")?,
            success: register_int_counter!(format!("{prefix}_success"), "Inputs that got a result")?,
            durations: Durations::new(prefix)?,
        })
    }
}

impl Metrics {
    fn new() -> Result<Self> {
        Ok(Self {
            requests: register_int_counter_vec!(
                "te_request_count",
                "Requests that named a model's inputs",
                &["method"]
            )?,
            successes: register_int_counter_vec!("te_request_success", "Requests that were answered", &["method"])?,
            failures: register_int_counter_vec!("te_request_failure", "Requests that were refused", &["err"])?,
            durations: Durations::new("te_request")?,
            input_length: counts("te_request_input_length", "Tokens in an input", 16)?,
            queue_size: register_int_gauge!("te_queue_size", "Inputs that have been accepted and not answered")?,
            batch_size: counts("te_batch_next_size", "Inputs in a batch", 13)?,
            batch_tokens: counts("te_batch_next_tokens", "Tokens in a batch", 21)?,
            batch_duration: seconds("warpline_batch_seconds".into(), "Seconds from a batch's start to its results")?,
            responses: register_int_counter_vec!("warpline_responses_total", "Ends of requests", &["route", "status"])?,
            connections: register_int_gauge!("warpline_connections", "Open connections")?,
            urgent: register_int_counter!("warpline_urgent_requests_total", "Short requests that overtook others")?,
            embed: Inputs::new("te_embed")?,
            predict: Inputs::new("te_predict")?,
        })
    }

    pub fn of(&self, work: Work) -> &Inputs {
        match work {
            Work::Embed => &self.embed,
            Work::Predict => &self.predict,
        }
    }
}
