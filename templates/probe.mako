## The first kernel that a device runs. It reports an index into `isas`. A failure rules the device out, so it uses
## nothing that only some ops need: Mesa cannot compile a conversion to half for NVIDIA's Pascal.
<%page args="isas"/>\
// Reports what the compiler targets, and does a little vector arithmetic that the host checks.
kernel void probe(global const float *in, global float *out, global int *isa) {
#if defined(__AVX512F__) && defined(__AVX512BW__)
    *isa = ${isas.index("avx512")};
#elif defined(__AVX2__)
    *isa = ${isas.index("avx2")};
#elif defined(__x86_64__)
    *isa = ${isas.index("sse")};
#elif defined(__aarch64__)
    *isa = ${isas.index("neon")};
#else
    *isa = ${isas.index("")};
#endif
    const float4 values = vload4(0, in + 1);
    vstore4(values * values + 1, 0, out);
}
