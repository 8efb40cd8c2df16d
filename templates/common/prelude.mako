## What every program starts with.
<%page args="uses_double"/>\
% if uses_double:
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
% endif
#define INLINE static inline __attribute__((always_inline))
