fn main() {
    warpline::build::Kernels::new().folder("kernels").compile();
}
