## Keys' kernel of cubic convolution, for a distance `d` of two cells at most. `a` is its slope at one cell.

<%def name="cubic_weight(v)">
INLINE ${v} cubic_weight_${v.tag}(${v} d, ${v.scalar.c} a) {
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : (((d - 5) * d + 8) * d - 4) * a;
}
</%def>

<%def name="cubic_slope(v)">
INLINE ${v} cubic_slope_${v.tag}(${v} d, ${v.scalar.c} a) {
    return d <= 1 ? (3 * (a + 2) * d - 2 * (a + 3)) * d : ((3 * d - 10) * d + 8) * a;
}
</%def>
