## What the reducers share.
<%page args="is_mesa_gpu"/>

## A state: a struct of vectors and its constructor. kernels/reduce/reducers.py lists the same fields.
## Mesa would keep one with padding in scratch memory.
<%def name="define(v, kind, **fields)">\
typedef struct ${"__attribute__((packed, aligned(4))) " if is_mesa_gpu and len(set(fields.values())) > 1 else ""}{
% for field, vector in fields.items():
    ${vector} ${field};
% endfor
} ${kind}_${v.tag};

INLINE ${kind}_${v.tag} ${kind}_state_${v.tag}(${", ".join(f"{c} {field}" for field, c in fields.items())}) {
    const ${kind}_${v.tag} state = {${", ".join(fields)}};
    return state;
}\
</%def>

## A loop over the `n` values of a batch. Its bound is the longest batch, because LLVM unrolls a helper's loop before
## it learns `n`, and would leave the values in memory. Mesa learns `n` first, and unrolls no long loop.
<%def name="each_value(first)">\
    #pragma unroll
    for (int i = ${first}; i < ${"n" if is_mesa_gpu else 16}; i++) if (i < n)\
</%def>
