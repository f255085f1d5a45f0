//! The integration tests, stamped for each back end and CUDA tier.
//!
//! A test whose back end is missing says that it skipped, and fails if `WARPLINE_REQUIRE` (such as
//! `cuda,wgpu`) names that back end. `models` there does the same for the tests that download one, and on
//! a software adapter, the `SLOW` tests run only if it names `slow`.
//!
//! If `WARPLINE_VARIANTS` names a folder, a run lists the shipped kernel variants there, and adds those
//! that it launched to another list.

mod arrays;
mod codec;
mod embed;
mod fft;
mod first_release_frozen;
mod host;
mod index;
mod kernels;
mod language;
mod nn;
mod runtime;
mod support;

use std::io::Write;
use std::path::Path;
use std::sync::RwLock;
use std::{panic, thread};

use libtest_mimic::{Arguments, Completion, Trial};
use support::{Case, GUARDED, TARGETS, Target};
use warpline::Audit;

/// On a software adapter these take about half of the time, mostly in compiling shaders.
const SLOW: &[&str] = &[
    "attention::each_head_size_and_mask_matches_the_host",
    "candidates::each_multiplies_in_each_orientation",
    "codec::chunks::the_reference_reads_ours",
    "fft::dense::double_precision_matches",
    "fft::dense::long_lengths_match",
    "fft::dense::mixed_and_prime_lengths_match",
    "fft::dense::random_axes_lengths_and_views_follow_numpy",
    "fft::dense::real_lengths_match_both_ways",
    "fft::sublinear::auto_goes_dense_unless_a_long_signal_is_sparse",
    "http::limits::a_stalled_client_is_let_go",
    "matmul::epilogues_match_the_host",
    "matmul::every_type_and_layout_matches_the_host",
    "matmul::large_products_match_in_every_orientation",
    "matmul::skinny_and_deep_products_match",
    "network::a_text_has_one_vector_in_any_batch",
    "network::each_type_and_head_size_matches_the_host",
    "network::off_centre_rows_lose_nothing",
    "network::outlier_channels_lose_nothing",
    "network::published_widths_match_the_host",
    "neural::long_rows_cross_the_loop_bound",
    "random::distributions_have_their_moments",
    "scan::a_scan_crosses_a_binding_and_repeats",
    "serve::limits::memory_stays_flat",
    "serve::limits::stalled_clients_are_let_go",
    "sharing::an_urgent_call_overtakes_a_long_text_and_a_full_queue",
    "sharing::several_engines_share_one_queue",
    "small_memory::every_family_passes_the_self_check",
    "small_memory::sorts_scans_transposes_and_products_match_the_host",
    "sort::selections_take_the_first_of_equals",
    "sort::sorts_are_stable_for_every_type_and_axis",
    "tuning::the_tuner_stops_on_time_and_its_file_loads",
];

fn main() {
    if let Ok(name) = std::env::var(support::CHILD) {
        let (_, body) = runtime::CHILDREN
            .iter()
            .chain(host::CHILDREN)
            .chain(embed::CHILDREN)
            .find(|(known, _)| *known == name)
            .unwrap();
        return body();
    }
    let mut trials = Vec::new();
    for (target, guarded) in TARGETS.iter().zip(&GUARDED) {
        let for_each_tier =
            [kernels::cases(), codec::kernel_cases(), nn::kernel_cases(), embed::kernel_cases(), index::kernel_cases()]
                .concat();
        trials.extend(for_each_tier.into_iter().map(|case| trial(guarded, case)));
        // Generated kernels differ by tier only in their shared memory.
        if matches!(target.tier, None | Some(warpline::Tier::Sm50)) {
            let generated = [fft::cases(), language::cases(), arrays::cases()].concat();
            trials.extend(generated.into_iter().map(|case| trial(guarded, case)));
        }
        if target.tier.is_none() {
            trials.extend(
                [
                    runtime::cases(),
                    codec::cases(),
                    nn::cases(),
                    embed::cases(),
                    index::cases(),
                    first_release_frozen::cases(),
                ]
                .concat()
                .into_iter()
                .map(|case| trial(target, case)),
            );
        }
    }
    // These choose their own back ends, but some fall back to wgpu.
    trials.extend(host::cases().into_iter().chain(embed::host_cases()).map(|case| trial(&support::AUTO, case)));

    // Among the others, each of these would leave threads idle while it waits for its turn.
    trials.sort_by_key(|trial| runs_alone(trial.name()));
    let conclusion = libtest_mimic::run(&Arguments::from_args(), trials);
    if let Some(folder) = std::env::var_os("WARPLINE_VARIANTS") {
        list_variants(folder.as_ref()).expect("WARPLINE_VARIANTS");
    }
    conclusion.exit();
}

fn list_variants(folder: &Path) -> std::io::Result<()> {
    let [shipped, launched] =
        [Audit::shipped(), Audit::launched()].map(|names| String::from_iter(names.into_iter().map(|name| name + "\n")));
    std::fs::create_dir_all(folder)?;
    std::fs::write(folder.join("shipped"), shipped)?;
    std::fs::File::options().create(true).append(true).open(folder.join("launched"))?.write_all(launched.as_bytes())
}

/// These hold a device busy and watch the clock, or count the memory of the engine that tests share.
fn runs_alone(name: &str) -> bool {
    ["::runtime::", "::sharing::", "::http::", "::serve::limits::"].iter().any(|part| name.contains(part))
        && !name.contains("::runtime::cli")
}

fn trial(target: &'static Target, (path, body): Case) -> Trial {
    let name = format!("{}::{}", target.name, path.trim_start_matches("suite::"));
    let is_alone = runs_alone(&name);
    Trial::ignorable_test(name, move || {
        static TURNS: RwLock<()> = RwLock::new(());
        // A test that fails poisons the lock, and the error then holds the guard.
        let _turn = (is_alone.then(|| TURNS.write()), (!is_alone).then(|| TURNS.read()));
        let is_wanted = !SLOW.iter().any(|ending| path.ends_with(ending))
            || std::env::var("WARPLINE_REQUIRE").is_ok_and(|list| list.contains("slow"));
        let why = "it is slow on a software adapter; run it with WARPLINE_REQUIRE=wgpu,slow";
        let run = move || {
            let engine = target.open()?;
            support::skip_unless(is_wanted || !engine.info().software, why)?;
            body(target).and_then(|()| target.check_guards())
        };
        // The harness does not wait for its threads' destructors, and a driver's can corrupt the heap if they run
        // during `exit`. A join does wait for them.
        match thread::spawn(run).join().unwrap_or_else(|payload| panic::resume_unwind(payload)) {
            Ok(()) => Ok(Completion::Completed),
            Err(support::Stop::Missing(why)) if target.is_required() => Err(format!("required, but {why}").into()),
            Err(support::Stop::Missing(why) | support::Stop::Skip(why)) => {
                Ok(Completion::ignored_with(format!("skipped: {why}")))
            }
            Err(support::Stop::Failed(why)) => Err(why.into()),
        }
    })
}
