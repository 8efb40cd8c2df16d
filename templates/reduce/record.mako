## The state of a reducer: a struct of vectors and its constructor. kernels/reduce/reducers.py lists the same fields.

<%def name="define(v, kind, **fields)">\
typedef struct {
% for field, vector in fields.items():
    ${vector} ${field};
% endfor
} ${kind}_${v.tag};

INLINE ${kind}_${v.tag} ${kind}_state_${v.tag}(${", ".join(f"{vector} {field}" for field, vector in fields.items())}) {
    const ${kind}_${v.tag} state = {${", ".join(fields)}};
    return state;
}\
</%def>
