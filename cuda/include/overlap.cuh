// Programmatic dependent launch (PDL): a kernel starts while the one before it in the stream is still running. The
// engine launches a kernel that way if its PTX has the wait below, which only tier 90a's does.
#pragma once

// Lets the next kernel start, once every block has come this far.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Every block calls this before it writes, and before it reads what an earlier kernel may write. Such
// reads must not use `__ldg`, which the compiler may move above the wait.
__device__ inline void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
