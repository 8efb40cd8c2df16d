## The reducers whose state is one value: integer sums and products, and the largest and smallest element.
<%namespace name="record" file="/reduce/record.mako"/>

<%def name="_start(v, kind, identity)">
INLINE ${kind}_${v.tag} ${kind}_start_${v.tag}() {
    return ${kind}_state_${v.tag}(${v.constant(identity)});
}
</%def>

<%def name="_of(v, kind, combine)">
INLINE ${kind}_${v.tag} ${kind}_of_${v.tag}(const ${v} *values, int n) {
    ${v} value = values[0];
    ${record.each_value(1)} value = ${combine}_${v.tag}(values[i], value);
    return ${kind}_state_${v.tag}(value);
}
</%def>

<%def name="_merge(v, kind, combine)">
INLINE ${kind}_${v.tag} ${kind}_merge_${v.tag}(${kind}_${v.tag} a, ${kind}_${v.tag} b) {
    return ${kind}_state_${v.tag}(${combine}_${v.tag}(b.value, a.value));
}
</%def>

<%def name="tally_state(v)">${record.define(v, "tally", value=v)}</%def>
<%def name="tally_start(v)">${_start(v, "tally", 0)}</%def>
<%def name="tally_of(v)">${_of(v, "tally", "add")}</%def>
<%def name="tally_merge(v)">${_merge(v, "tally", "add")}</%def>

<%def name="product_state(v)">${record.define(v, "product", value=v)}</%def>
<%def name="product_start(v)">${_start(v, "product", 1)}</%def>
<%def name="product_of(v)">${_of(v, "product", "multiply")}</%def>
<%def name="product_merge(v)">${_merge(v, "product", "multiply")}</%def>

<%def name="largest_state(v)">${record.define(v, "largest", value=v)}</%def>
<%def name="largest_start(v)">${_start(v, "largest", v.scalar.extremes[0])}</%def>
<%def name="largest_of(v)">${_of(v, "largest", "maximum")}</%def>
<%def name="largest_merge(v)">${_merge(v, "largest", "maximum")}</%def>

<%def name="smallest_state(v)">${record.define(v, "smallest", value=v)}</%def>
<%def name="smallest_start(v)">${_start(v, "smallest", v.scalar.extremes[1])}</%def>
<%def name="smallest_of(v)">${_of(v, "smallest", "minimum")}</%def>
<%def name="smallest_merge(v)">${_merge(v, "smallest", "minimum")}</%def>
