## Float functions that OpenCL lacks, or that it defines otherwise than NumPy does.
<%namespace name="lanes" file="lanes.mako"/>

<%def name="minimum(v)">
INLINE ${v} minimum_${v.tag}(${v} a, ${v} b) {
    return (a < b) | (a != a) ? a : b;
}
</%def>

<%def name="maximum(v)">
INLINE ${v} maximum_${v.tag}(${v} a, ${v} b) {
    return (a > b) | (a != a) ? a : b;
}
</%def>

<%def name="relu(v)">
INLINE ${v} relu_${v.tag}(${v} a) {
    return a < ${v.constant(0)} ? ${v.constant(0)} : a;
}
</%def>

<%def name="sigmoid(v)">
INLINE ${v} sigmoid_${v.tag}(${v} a) {
    return 1 / (1 + normal_exp_${v.tag}(-a));
}
</%def>

<%def name="silu(v)">
INLINE ${v} silu_${v.tag}(${v} a) {
    return a / (1 + normal_exp_${v.tag}(-a));
}
</%def>

<%def name="gelu(v)">
// The normal distribution's tail keeps the digits that 1 + erf would cancel.
INLINE ${v} gelu_${v.tag}(${v} a) {
    const ${v} tail = normal_tail_${v.tag}(fabs(a));
    return a * (a < 0 ? tail : 1 - tail);
}
</%def>

<%def name="gelu_tanh(v)">
// (1 + tanh(u)) / 2 is sigmoid(2u), which neither cancels nor overflows to NaN.
INLINE ${v} gelu_tanh_${v.tag}(${v} a) {
    const ${v} cubic = a + ${v.scalar.literal(0.044715)} * a * a * a;
    return a * sigmoid_${v.tag}(${v.scalar.literal(1.5957691216057308)} * cubic);
}
</%def>

<%def name="truncated_mod(v)">
// PoCL's fmod of eight doubles is wrong, or never returns, when one lane has a zero divisor or a huge quotient.
INLINE ${v} truncated_mod_${v.tag}(${v} a, ${v} b) {
    ${lanes.one_by_one(v, "fmod", "a", "b")}\
}
</%def>

<%def name="floored_mod(v)">
// The result has the sign of the divisor.
INLINE ${v} floored_mod_${v.tag}(${v} a, ${v} b) {
    const ${v} rest = truncated_mod_${v.tag}(a, b);
    const ${v} moved = (rest < 0) != (b < 0) ? rest + b : rest;
    return rest == 0 ? copysign(${v.constant(0)}, b) : moved;
}
</%def>

<%def name="floored_div(v)">
// Agrees with the remainder, which floor(a / b) does not when the quotient rounds up to an integer.
INLINE ${v} floored_div_${v.tag}(${v} a, ${v} b) {
    const ${v} rest = truncated_mod_${v.tag}(a, b);
    const ${v} truncated = (a - rest) / b;
    const ${v} quotient = (rest != 0) & ((rest < 0) != (b < 0)) ? truncated - 1 : truncated;
    const ${v} below = floor(quotient);
    const ${v} whole = quotient - below > ${v.scalar.literal(0.5)} ? below + 1 : below;
    return b == 0 ? a / b : quotient == 0 ? copysign(${v.constant(0)}, a / b) : whole;
}
</%def>

<%def name="lane_sum(v)">
INLINE ${v.scalar.c} lane_sum_${v.tag}(${v} a) {
    return ${f"lane_sum_{v.half.tag}(a.lo + a.hi)" if v.width > 1 else "a"};
}
</%def>
