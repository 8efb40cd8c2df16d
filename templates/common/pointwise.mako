## The rarer functions of the expression language.

<%def name="sign(v)">
// NaN stays NaN.
INLINE ${v} sign_${v.tag}(${v} a) {
% if v.scalar.kind == "u":
    return min(a, (${v})1);
% elif v.scalar.kind == "i":
    return clamp(a, (${v})-1, (${v})1);
% else:
    return a == 0 ? ${v.constant(0)} : isnan(a) ? a : copysign(${v.constant(1)}, a);
% endif
}
</%def>

<%def name="truncated_rest(v)">
// The result has the sign of the dividend. A zero divisor gives zero.
INLINE ${v} truncated_rest_${v.tag}(${v} a, ${v} b) {
% if v.scalar.kind == "u":
    return a % max(b, (${v})1);
% else:
    return a % ((b == (${v})0) | (b == (${v})-1) ? (${v})1 : b);  // MIN % -1 traps
% endif
}
</%def>

<%def name="tan(v)">
// PoCL's own lets a huge lane spoil the others.
INLINE ${v} tan_${v.tag}(${v} a) {
    return sin_${v.tag}(a) / cos_${v.tag}(a);
}
</%def>

<%def name="softplus(v)">
INLINE ${v} softplus_${v.tag}(${v} a) {
    return relu_${v.tag}(a) + log1p_${v.tag}(exp_${v.tag}(-fabs(a)));
}
</%def>

<%def name="logaddexp(v)">
// Equal infinities have no difference.
INLINE ${v} logaddexp_${v.tag}(${v} a, ${v} b) {
    return maximum_${v.tag}(a, b) + log1p_${v.tag}(exp_${v.tag}(a == b ? ${v.constant(0)} : -fabs(a - b)));
}
</%def>
