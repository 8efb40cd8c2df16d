## A float sum with Kahan's compensation, so that its error does not grow with its length.
<%namespace name="record" file="/reduce/record.mako"/>

<%def name="rounded_off(v)">
// What `sum`, which is `before + added`, lost in rounding. An infinite sum loses nothing.
INLINE ${v} rounded_off_${v.tag}(${v} sum, ${v} before, ${v} added) {
    return sum - sum == 0 ? added - (sum - before) : ${v.constant(0)};
}
</%def>

<%def name="sum_state(v)">${record.define(v, "sum", value=v, lost=v)}</%def>

<%def name="sum_start(v)">
INLINE sum_${v.tag} sum_start_${v.tag}() {
    return sum_state_${v.tag}(0, 0);
}
</%def>

<%def name="sum_of(v)">
INLINE sum_${v.tag} sum_of_${v.tag}(const ${v} *values, int n) {
    ${v} sum = values[0];
    ${record.each_value(1)} sum += values[i];
    return sum_state_${v.tag}(sum, ${v.constant(-0.0)});
}
</%def>

<%def name="sum_merge(v)">
INLINE sum_${v.tag} sum_merge_${v.tag}(sum_${v.tag} a, sum_${v.tag} b) {
    const ${v} added = b.value + b.lost + a.lost, sum = a.value + added;
    return sum_state_${v.tag}(sum, rounded_off_${v.tag}(sum, a.value, added));
}
</%def>

<%def name="sum_fold(v)">
INLINE sum_${v.one.tag} sum_fold_${v.tag}(sum_${v.tag} a) {
    return sum_state_${v.one.tag}(lane_sum_${v.tag}(a.value), lane_sum_${v.tag}(a.lost));
}
</%def>
