// From Hopper on, a kernel can start while the one before it in the stream is ending. The engine
// launches it so if it has the wait below.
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
