//! Metal compiles with fast maths. GCC's stands in for it here, on the same translated code.

use std::collections::BTreeMap;
use std::process::Command;

use super::{modern_device, to_msl, wgsl};
use crate::runtime::Kernel;

const MATH: &str = include_str!("../../../shaders/lib/math.wgsl");
/// It uses each function, so that none is dropped.
const MAIN: &str = "@compute @workgroup_size(THREADS) fn main() {
    _ = math_exp(1.0) + math_ln(1.0) + math_tanh(1.0) + math_erfc(1.0) + math_sin(1.0) + math_pow(1.0, 1.0);
}";

#[test]
#[ignore = "needs GCC's C++ compiler"]
fn the_maths_functions_keep_their_precision() {
    let kernel = Kernel::builder("math", "unused: usize").wgsl([MATH, MAIN].concat()).build().unwrap();
    let code = to_msl("math", &wgsl(&kernel, &modern_device()).unwrap());
    let functions =
        code.lines().filter(|line| !line.starts_with("#include")).take_while(|line| !line.contains("main_"));
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("math.metal"), functions.collect::<Vec<_>>().join("\n")).unwrap();
    std::fs::write(folder.path().join("sweep.cpp"), include_str!("fast_math.cpp")).unwrap();
    let flags = ["-std=c++17", "-O3", "-ffast-math", "-fsingle-precision-constant", "sweep.cpp", "-o", "sweep"];
    let compiled = Command::new("g++").args(flags).current_dir(&folder).output().unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));

    let printed = String::from_utf8(Command::new(folder.path().join("sweep")).output().unwrap().stdout).unwrap();
    let mut worst = BTreeMap::<&str, f64>::new();
    for line in printed.lines() {
        let words: Vec<&str> = line.split(' ').collect();
        let [x, y, got] = [1, 2, 3].map(|at| f64::from(words[at].parse::<f32>().unwrap()));
        let wanted = match words[0] {
            "exp" => x.exp(),
            "ln" => x.ln(),
            "tanh" => x.tanh(),
            "erfc" => libm::erfc(x),
            "sin" => x.sin(),
            _ => x.powf(y),
        };
        let unit_in_last_place = (wanted.abs().max(1e-37).log2().floor() - 23.0).exp2();
        let error = worst.entry(words[0]).or_default();
        *error = error.max((got - wanted).abs() / unit_in_last_place);
    }
    assert!(worst.len() == 6 && worst.values().all(|&ulps| ulps <= 8.0), "{worst:?}");
}
