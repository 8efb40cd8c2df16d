## F(4, 3) along one axis, at the points 0, a, -a, b, -b and infinity.
## These points lie nearer to 1 than the textbook's 1 and 2, which makes the rounding error several times smaller.
<%page args=""/>

<%def name="points()" buffered="True">0.625f, -0.625f, 1.5f, -1.5f</%def>

<%def name="functions(v)">
INLINE void transform_taps(${v} g0, ${v} g1, ${v} g2, ${v} *to, int step) {
    ${_points()}
    const ${v} even_a = g0 + a * a * g2, even_b = g0 + b * b * g2;
    to[0] = g0;
    to[step] = even_a + a * g1;
    to[2 * step] = even_a - a * g1;
    to[3 * step] = even_b + b * g1;
    to[4 * step] = even_b - b * g1;
    to[5 * step] = g2;
}

${_transform_inputs(v)}
INLINE void transform_sums(const ${v} *m, int from, ${v} *to, int step) {
    ${_parts_of_sums(v)}\
    to[0] = at_0 * m[0] + at_a * even_a + at_b * even_b;
    to[step] = at_a * a * odd_a + at_b * b * odd_b;
    to[2 * step] = at_a * a * a * even_a + at_b * b * b * even_b;
    to[3 * step] = m[5 * from] + at_a * a * a * a * odd_a + at_b * b * b * b * odd_b;
}
</%def>

## For the filter's gradient, in which the outputs and the taps change places.
<%def name="gradient_functions(v)">
${_transform_inputs(v)}
INLINE void transform_gradients(const ${v} *d, ${v} *to, int step) {
    ${_points()}
    const ${v} even_a = d[0] + a * a * d[2], odd_a = d[1] + a * a * d[3];
    const ${v} even_b = d[0] + b * b * d[2], odd_b = d[1] + b * b * d[3];
    to[0] = d[0];
    to[step] = even_a + a * odd_a;
    to[2 * step] = even_a - a * odd_a;
    to[3 * step] = even_b + b * odd_b;
    to[4 * step] = even_b - b * odd_b;
    to[5 * step] = d[3];
}

INLINE void interpolate_taps(const ${v} *m, int from, ${v} *to, int step) {
    ${_parts_of_sums(v)}\
    to[0] = at_0 * m[0] + at_a * even_a + at_b * even_b;
    to[step] = at_a * a * odd_a + at_b * b * odd_b;
    to[2 * step] = m[5 * from] + at_a * a * a * even_a + at_b * b * b * even_b;
}
</%def>

<%def name="_transform_inputs(v)">\
INLINE void transform_inputs(const ${v} *d, ${v} *to, int step) {
    ${_points()}
    const ${v} d0 = d[0], d1 = d[1], d2 = d[2], d3 = d[3], d4 = d[4], d5 = d[5];
    const ${v} even_a = d4 - b * b * d2, odd_a = d3 - b * b * d1;
    const ${v} even_b = d4 - a * a * d2, odd_b = d3 - a * a * d1;
    to[0] = even_a - a * a * (d2 - b * b * d0);
    to[step] = even_a + a * odd_a;
    to[2 * step] = even_a - a * odd_a;
    to[3 * step] = even_b + b * odd_b;
    to[4 * step] = even_b - b * odd_b;
    to[5 * step] = (d5 - b * b * d3) - a * a * odd_a;
}
</%def>

<%def name="_parts_of_sums(v)">\
    ${_points()}
    const float at_0 = 1 / (a * a * b * b);
    const float at_a = 0.5f / (a * a * (a * a - b * b)), at_b = 0.5f / (b * b * (b * b - a * a));
    const ${v} even_a = m[from] + m[2 * from], odd_a = m[from] - m[2 * from];
    const ${v} even_b = m[3 * from] + m[4 * from], odd_b = m[3 * from] - m[4 * from];
</%def>

<%def name="_points()" buffered="True">const float a = 0.625f, b = 1.5f;</%def>
