## The four cells around a coordinate. A cell at the edge stands in for those past it.
<%page args="real"/>
<%namespace name="scaling" file="scaling.mako"/>

<%def name="functions(parameters, arguments)">\
INLINE ${real.c} coordinate_of(int output, ${parameters}) {
    ${scaling.scale(real)}
    return ${scaling.coordinate(real)};
}

INLINE int cell_below(int output, ${parameters}) {
    return min((int)floor(coordinate_of(output, ${arguments})), size - 1);
}

INLINE int lower_cell(int output, ${parameters}) {
    return max(cell_below(output, ${arguments}) - 1, 0);
}

INLINE int upper_cell(int output, ${parameters}) {
    return min(cell_below(output, ${arguments}) + 2, size - 1);
}

INLINE ${real.c} weight_of(int output, int cell, ${parameters}) {
    const int below = cell_below(output, ${arguments});
    const ${real.c} fraction = coordinate_of(output, ${arguments}) - below;
    ${real.c} weight = 0;
    for (int tap = -1; tap <= 2; tap++) {
        if (clamp(below + tap, 0, size - 1) != cell) continue;
        weight += cubic_weight_${real.tag}x1(fabs(fraction - tap), ${real.literal(-0.75)});
    }
    return weight;
}
</%def>
