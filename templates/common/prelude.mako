## What every program starts with.
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define INLINE static inline __attribute__((always_inline))
