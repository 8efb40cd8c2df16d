## The steps of quantization that must agree with other programs bit for bit.

<%def name="exact_quotient(v)">
// A correctly rounded a / b, where OpenCL's own may be 2.5 ulp off.
INLINE ${v} exact_quotient_${v.tag}(${v} a, ${v} b) {
    // Scaling both by a power of two keeps the residuals below from underflowing or overflowing.
    const ${v} size = fmax(fabs(a), fabs(b));
    const ${v} factor = size < 0x1p-30f ? (${v})0x1p60f : size > 0x1p60f ? (${v})0x1p-60f : (${v})1;
    return refine_quotient_${v.tag}(a * factor, b * factor, a / b);
}
</%def>

<%def name="refine_quotient(v)">
// One Newton step lands within an ulp, and the exact residuals then pick among three neighbours.
INLINE ${v} refine_quotient_${v.tag}(${v} a, ${v} b, ${v} estimate) {
    const ${v} close = estimate + fma(-estimate, b, a) / b;
    const ${v} above = as_${v}(as_${v.mask}(close) + 1), below = as_${v}(as_${v.mask}(close) - 1);
    const ${v} miss = fabs(fma(-close, b, a));
    const ${v} best = fabs(fma(-above, b, a)) < miss ? above : fabs(fma(-below, b, a)) < miss ? below : close;
    return isfinite(best) & (estimate != 0) ? best : estimate;
}
</%def>

<%def name="rounded_code(v)">
// Clamps, then rounds half to even. NaN gives zero.
INLINE ${v.mask} rounded_code_${v.tag}(${v} value, float low, float high) {
    value = value == value ? value : (${v})0;
    value = value < low ? (${v})low : value;
    value = value > high ? (${v})high : value;
    // The last bit of this sum is worth one, so the addition does the rounding.
    return as_${v.mask}(value + 0x1.8p23f) - as_int(0x1.8p23f);
}
</%def>

<%def name="magnitude_bits(v)">
// Ordered as the magnitudes are, with infinity and then NaN above all finite ones.
INLINE ${v.mask} magnitude_bits_${v.tag}(${v} value) {
    return as_${v.mask}(value) & 0x7fffffff;
}
</%def>

<%def name="top_lane(v)">
INLINE ${v.scalar.c} top_lane_${v.tag}(${v} a) {
    return ${f"top_lane_{v.half.tag}(max(a.lo, a.hi))" if v.width > 1 else "a"};
}
</%def>

<%def name="lane_at(v)">
INLINE ${v.scalar.c} lane_at_${v.tag}(${v} a, int lane) {
    return shuffle(a, (${v.unsigned})lane).s0;
}
</%def>

<%def name="saturated(v)">
// The closest finite value that ${v.scalar.name} holds. NaN stays NaN.
INLINE ${v} saturated_${v.tag}(${v} value) {
% if v.scalar.size == 4:
    return value;
% else:
    const ${v} limit = ${v.constant(v.scalar.limits[1])};
    return nearest_${v.tag}(fabs(value) > limit ? copysign(limit, value) : value);
% endif
}
</%def>
