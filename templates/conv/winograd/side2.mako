## F(2, 3) along one axis, at the points 0, 1, -1 and infinity. Every file here has these defs, and the
## three functions. A line of the filter is a polynomial; the interpolation's divisors are in the outputs.
<%page args=""/>

<%def name="points()" buffered="True">1.0f, -1.0f</%def>

<%def name="functions(v)">
INLINE void transform_taps(${v} g0, ${v} g1, ${v} g2, ${v} *to, int step) {
    to[0] = g0;
    to[step] = g0 + g2 + g1;
    to[2 * step] = g0 + g2 - g1;
    to[3 * step] = g2;
}

INLINE void transform_inputs(const ${v} *d, ${v} *to, int step) {
    const ${v} d0 = d[0], d1 = d[1], d2 = d[2], d3 = d[3];
    to[0] = d0 - d2;
    to[step] = d2 + d1;
    to[2 * step] = d2 - d1;
    to[3 * step] = d3 - d1;
}

INLINE void transform_sums(const ${v} *m, int from, ${v} *to, int step) {
    const ${v} even = m[from] + m[2 * from], odd = m[from] - m[2 * from];
    to[0] = m[0] + 0.5f * even;
    to[step] = m[3 * from] + 0.5f * odd;
}
</%def>
