## A float product, as `value` times 2 to the `exponent`, so that no partial product overflows or underflows.
<%namespace name="record" file="/reduce/record.mako"/>

<%def name="scaled_product_state(v)">${record.define(v, "scaled_product", value=v, exponent=v)}</%def>

<%def name="scaled_product_start(v)">
INLINE scaled_product_${v.tag} scaled_product_start_${v.tag}() {
    return scaled_product_state_${v.tag}(1, 0);
}
</%def>

<%def name="scaled_product_of(v)">
INLINE scaled_product_${v.tag} scaled_product_of_${v.tag}(const ${v} *values, int n) {
    ${v} value = 1;
    ${v.mask} exponent = 0;
    ${record.each_value(0)} {
        const ${v} unit = inverse_power_of_two_${v.tag}(values[i]);
        value *= values[i] * unit;
        exponent += (as_${v.mask}(${v.constant(1)}) - as_${v.mask}(unit)) >> ${_fraction_bits(v)};
    }
    return scaled_product_state_${v.tag}(value, convert_${v}(exponent));
}
</%def>

<%def name="scaled_product_merge(v)">
INLINE scaled_product_${v.tag} scaled_product_merge_${v.tag}(scaled_product_${v.tag} a, scaled_product_${v.tag} b) {
    const ${v} value = a.value * b.value;
    const scaled_product_${v.tag} both = scaled_product_of_${v.tag}(&value, 1);
    return scaled_product_state_${v.tag}(both.value, both.exponent + a.exponent + b.exponent);
}
</%def>

<%def name="with_exponent(v)">
// For an `a` near 1 and a whole `exponent`. The power comes in two halves, as each must be a normal number.
INLINE ${v} with_exponent_${v.tag}(${v} a, ${v} exponent) {
    const ${v} most = ${2044 if v.scalar.size == 8 else 252};
    const ${v.mask} whole = convert_${v.mask}(clamp(exponent, -most, most)), one = as_${v.mask}(${v.constant(1)});
    const ${v.mask} step = (${v.mask.scalar.c})1 << ${_fraction_bits(v)};
    return a * as_${v}(one + whole / 2 * step) * as_${v}(one + (whole - whole / 2) * step);
}
</%def>

<%def name="_fraction_bits(v)">${52 if v.scalar.size == 8 else 23}</%def>
