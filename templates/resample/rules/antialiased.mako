## The cells under a filter that is `radius` cells wide on each side, and wider by the scale when shrinking.
<%page args="real"/>
<%namespace name="scaling" file="scaling.mako"/>

<%def name="functions(parameters, arguments)">\
INLINE ${real.c} scale_of(${parameters}) {
    ${scaling.scale(real)}
    return outputs == size ? 1 : scale;
}

INLINE int lower_cell(int output, ${parameters}) {
    ${locate(arguments)}
    return clamp((int)(centre - radius * stretch + ${real.literal(0.5)}), 0, size - 1);
}

INLINE int upper_cell(int output, ${parameters}) {
    ${locate(arguments)}
    return clamp((int)(centre + radius * stretch + ${real.literal(0.5)}), 1, size) - 1;
}

INLINE ${real.c} weight_of(int output, int cell, ${parameters}) {
    ${locate(arguments)}
    const ${real.c} distance = fabs(cell - centre + ${real.literal(0.5)}) / stretch;
    if (distance >= radius) return 0;
    if (radius == 1) return 1 - distance;
    if (radius == 2) return cubic_weight_${real.tag}x1(distance, ${real.literal(-0.5)});
    const ${real.c} angle = distance * ${real.literal(3.141592653589793)};
    return angle == 0 ? 1 : sin_${real.tag}x1(angle) / angle * sin_${real.tag}x1(angle / 3) / (angle / 3);
}
</%def>

<%def name="locate(arguments)">\
    const ${real.c} scale = scale_of(${arguments}), stretch = fmax(scale, ${real.literal(1)});
    const ${real.c} centre = scale * (output + ${real.literal(0.5)});\
</%def>
