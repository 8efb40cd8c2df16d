## Online softmax: the sum of exp(x - peak) in one pass, where `peak` is an element at or near the largest.
## It starts at the lowest finite value, so that -inf gives exp(-inf) and not exp(NaN).
<%namespace name="record" file="/reduce/record.mako"/>

<%def name="exponents_state(v)">${record.define(v, "exponents", peak=v, value=v, lost=v)}</%def>

<%def name="exponents_start(v)">
INLINE exponents_${v.tag} exponents_start_${v.tag}() {
    return exponents_state_${v.tag}(${v.constant(v.scalar.limits[0])}, 0, 0);
}
</%def>

<%def name="exponents_of(v)">
INLINE exponents_${v.tag} exponents_of_${v.tag}(const ${v} *values, int n) {
    ${v} peak = ${v.constant(v.scalar.limits[0])}, sum = 0;
    ${record.each_value(0)} peak = values[i] > peak ? values[i] : peak;
    ${record.each_value(0)} sum += normal_exp_${v.tag}(values[i] - peak);
    return exponents_state_${v.tag}(peak, sum, 0);
}
</%def>

<%def name="exponents_merge(v)">
// The peak moves only by more than 1. Else a slow ramp would rescale the sum, and round it, at every step.
INLINE exponents_${v.tag} exponents_merge_${v.tag}(exponents_${v.tag} a, exponents_${v.tag} b) {
    const ${v} rise = b.peak - a.peak;
    const ${v.mask} moves = rise > 1;
    const ${v} scale = normal_exp_${v.tag}(moves ? -rise : rise);
    const ${v} kept = moves ? b.value : a.value;
    const ${v} added = (moves ? a.value + a.lost : b.value + b.lost) * scale + (moves ? b.lost : a.lost);
    const ${v} sum = kept + added;
    return exponents_state_${v.tag}(moves ? b.peak : a.peak, sum, rounded_off_${v.tag}(sum, kept, added));
}
</%def>

<%def name="exponents_fold(v)">
INLINE exponents_${v.one.tag} exponents_fold_${v.tag}(exponents_${v.tag} a) {
    const ${v.one} peak = lane_peak_${v.tag}(a.peak);
    const ${v} rescaled = (a.value + a.lost) * normal_exp_${v.tag}(a.peak - peak);
    return exponents_state_${v.one.tag}(peak, lane_sum_${v.tag}(rescaled), 0);
}
</%def>
