## Prefetching, which only CPUs need.

<%def name="prefetch(v)">
// Asks a CPU to fetch the cache line at `p`, which may be any address. OpenCL's own prefetch does nothing on PoCL.
INLINE void prefetch_${v.tag}(global const ${v.scalar.stored} *p) {
#if defined(__x86_64__) || defined(__aarch64__)
    __builtin_prefetch((const void *)(size_t)p, 0, 2);  // to the second cache: the first has too few misses in flight
#endif
}
</%def>
