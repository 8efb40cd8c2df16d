## What the reducers share.
<%page args="is_mesa_gpu"/>

## A state: a struct of vectors and its constructor. kernels/reduce/reducers.py lists the same fields.
## Mesa would keep one with padding in scratch memory, and gets a packed one wrong, so copies fill the gap there.
<%def name="define(v, kind, **fields)">\
typedef struct {
% for field, vector in fields.items():
    ${vector} ${field}${_copies(vector, fields, ", {0}{1}", field)};
% endfor
} ${kind}_${v.tag};

INLINE ${kind}_${v.tag} ${kind}_state_${v.tag}(${", ".join(f"{c} {field}" for field, c in fields.items())}) {
    const ${kind}_${v.tag} state = {${", ".join(
        field + _copies(c, fields, ", {0}", field) for field, c in fields.items())}};
    return state;
}\
</%def>

<%def name="_copies(vector, fields, form, field)" buffered="True">\
% for n in range(1, max(each.nbytes for each in fields.values()) // vector.nbytes if is_mesa_gpu else 0):
${form.format(field, n)}\
% endfor
</%def>

## A loop over the `n` values of a batch. Its bound is the longest batch, because LLVM unrolls a helper's loop before
## it learns `n`, and would leave the values in memory. Mesa learns `n` first, and unrolls no long loop.
<%def name="each_value(first)">\
    #pragma unroll
    for (int i = ${first}; i < ${"n" if is_mesa_gpu else 16}; i++) if (i < n)\
</%def>
