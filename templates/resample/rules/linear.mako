## The two cells around a coordinate, which is rounded as PyTorch rounds it. A cell of no weight is not read.
<%page args="kernel, real"/>
<%namespace name="scaling" file="scaling.mako"/>

<%def name="functions(parameters, arguments)">\
INLINE ${real.c} coordinate_of(int output, ${parameters}) {
    ${scaling.scale(real)}
    return fmax(${scaling.coordinate(real)}, ${real.literal(0)});
}

INLINE int lower_cell(int output, ${parameters}) {
    return outputs == size ? output : min((int)coordinate_of(output, ${arguments}), size - 1);
}

INLINE ${real.c} upper_weight(int output, ${parameters}) {
    const int lower = lower_cell(output, ${arguments});
    return outputs == size || lower == size - 1 ? 0 : coordinate_of(output, ${arguments}) - lower;
}

INLINE int upper_cell(int output, ${parameters}) {
    return lower_cell(output, ${arguments}) + (upper_weight(output, ${arguments}) > 0);
}

INLINE ${real.c} weight_of(int output, int cell, ${parameters}) {
    const ${real.c} upper = upper_weight(output, ${arguments});
    return cell == lower_cell(output, ${arguments}) ? 1 - upper : upper;
}
</%def>
