## What the reducers share.

## A state: a struct of vectors and its constructor. kernels/reduce/reducers.py lists the same fields.
<%def name="define(v, kind, **fields)">\
typedef struct {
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
## it learns `n`, and would leave the values in memory.
<%def name="each_value(first)">\
    #pragma unroll
    for (int i = ${first}; i < 16; i++) if (i < n)\
</%def>
