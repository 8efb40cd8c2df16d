## What every program starts with.
<%page args="is_mesa_gpu"/>\
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
## Mesa inlines every function itself. Where clang does it first, each struct that is passed stays in scratch memory.
#define INLINE static${"" if is_mesa_gpu else " inline __attribute__((always_inline))"}
