## A rule defines the C functions lower_cell and upper_cell of an output, and weight_of if it has weights.
## Each takes `parameters` last. This one rounds as PyTorch does, in float32 whatever the image's type.
<%page args="kernel"/>
<%namespace name="scaling" file="scaling.mako"/>

<%def name="functions(parameters, arguments)">\
INLINE int lower_cell(int output, ${parameters}) {
    if (outputs == size) return output;
    if (outputs == 2L * size) return output / 2;
    ${scaling.scale(f32)}
    return min((int)(output * scale), size - 1);
}

INLINE int upper_cell(int output, ${parameters}) {
    return lower_cell(output, ${arguments});
}
</%def>
