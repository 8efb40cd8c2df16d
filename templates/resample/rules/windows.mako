## The windows of a pool, padding included. Those of a mean have weights.
<%page args="real, is_weighted"/>

<%def name="functions(parameters, arguments)">\
INLINE int lower_cell(int output, ${parameters}) {
    return output * stride - before;
}

INLINE int upper_cell(int output, ${parameters}) {
    return lower_cell(output, ${arguments}) + reach - 1;
}
% if is_weighted:

INLINE ${real.c} weight_of(int output, int cell, ${parameters}) {
    const int lower = lower_cell(output, ${arguments});
    return ${real.literal(1)} / (min(lower + reach, counted_to) - max(lower, counted_from));
}
% endif
</%def>
