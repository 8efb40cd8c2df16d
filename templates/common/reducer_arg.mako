## The position of the largest or smallest element. NaN beats every number, and the first position wins a tie.
<%namespace name="record" file="/reduce/record.mako"/>

<%def name="_start(v, kind, worst)">
INLINE ${kind}_${v.tag} ${kind}_start_${v.tag}() {
    return ${kind}_state_${v.tag}(${v.constant(worst)}, LONG_MAX);
}
</%def>

<%def name="_beats(v, a, b, no_better)">\
${f"!({a} {no_better} {b}) & ({b} == {b})" if v.scalar.is_float else f"!({a} {no_better} {b})"}\
</%def>

<%def name="_of(v, kind, better)">
// values[i] stands at first + i * step.
INLINE ${kind}_${v.tag} ${kind}_of_${v.tag}(const ${v} *values, int n, ${v.of(i64)} first, int step) {
    ${v} best = values[0];
    ${v.mask} back = 0;  // -i, since Oclgrind gets a choice between the vectors 0 and 1 wrong
    ${record.each_value(1)} {
        const ${v.mask} wins = values[i] ${better} best;
        best = wins ? values[i] : best;
        back = wins ? (${v.mask})(-i) : back;
    }
% if v.scalar.is_float:
    // NaN is looked for apart, which keeps the chain above short.
    ${v.mask} nan_back = -16;
    ${record.each_value(0)} nan_back = values[i] != values[i] ? max(nan_back, (${v.mask})(-i)) : nan_back;
    best = nan_back > -16 ? ${v.constant(float("nan"))} : best;
    back = nan_back > -16 ? nan_back : back;
% endif
    // With a minus in place of abs, LLVM would widen every choice above to 64 bits.
    return ${kind}_state_${v.tag}(best, first + convert_${v.of(i64)}(convert_${v.of(i32)}(abs(back)) * step));
}
</%def>

<%def name="_merge(v, kind, no_better)">
INLINE ${kind}_${v.tag} ${kind}_merge_${v.tag}(${kind}_${v.tag} a, ${kind}_${v.tag} b) {
    const ${v.mask} wins = ${_beats(v, "b.best", "a.best", no_better)};
    const ${v.mask} loses = ${_beats(v, "a.best", "b.best", no_better)};
    const ${v.mask} takes = wins | (!loses & convert_${v.mask}(b.value < a.value));
    return ${kind}_state_${v.tag}(takes ? b.best : a.best, convert_${v.of(i64)}(takes) ? b.value : a.value);
}
</%def>

<%def name="_challenged(v, kind, no_better)">
// False only if no value beats `best`.
INLINE bool ${kind}_challenged_${v.tag}(${v} best, const ${v} *values, int n) {
    ${v.mask} challenges = 0;
    ${record.each_value(0)} challenges |= !(values[i] ${no_better} best);
    return has_true_${v.mask.tag}(challenges);
}
</%def>

<%def name="argmax_state(v)">${record.define(v, "argmax", best=v, value=v.of(i64))}</%def>
<%def name="argmax_start(v)">${_start(v, "argmax", v.scalar.extremes[0])}</%def>
<%def name="argmax_of(v)">${_of(v, "argmax", ">")}</%def>
<%def name="argmax_challenged(v)">${_challenged(v, "argmax", "<=")}</%def>
<%def name="argmax_merge(v)">${_merge(v, "argmax", "<=")}</%def>

<%def name="argmin_state(v)">${record.define(v, "argmin", best=v, value=v.of(i64))}</%def>
<%def name="argmin_start(v)">${_start(v, "argmin", v.scalar.extremes[1])}</%def>
<%def name="argmin_of(v)">${_of(v, "argmin", "<")}</%def>
<%def name="argmin_challenged(v)">${_challenged(v, "argmin", ">=")}</%def>
<%def name="argmin_merge(v)">${_merge(v, "argmin", ">=")}</%def>
