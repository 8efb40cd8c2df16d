## Angles as 64-bit fractions of a revolution. Integer overflow drops the whole ones, so a large angle loses nothing.

<%def name="fraction_product(v)">
// The high half of a * b, to within 3.
INLINE ${v} fraction_product_${v.tag}(${v} a, ${v} b) {
    const ${v} a_high = a >> 32, b_high = b >> 32;
    return a_high * b_high + (a_high * (b & 0xffffffffUL) >> 32) + ((a & 0xffffffffUL) * b_high >> 32);
}
</%def>

<%def name="times_power_of_two(v)">
INLINE ${v.unsigned} times_power_of_two_${v.tag}(${v.unsigned} fraction, ${v} exponent) {
    exponent = clamp(exponent, (${v})-63, (${v})63);
    return exponent < 0 ? fraction >> as_${v.unsigned}(-exponent) : fraction << as_${v.unsigned}(exponent);
}
</%def>

<%def name="revolutions_of_power(v)">
// 2 ** -exponent radians, in revolutions. The exponent has 52 bits after its point.
INLINE ${v.unsigned} revolutions_of_power_${v.tag}(${v} exponent) {
    // 2 ** f / 2 pi for f from 0 to 1, by its series: term n is ln(2) ** n / n! / 2 pi.
    const ${v.unsigned} f = as_${v.unsigned}(-exponent) << 12;
    ${v.unsigned} revolutions = 0x18eUL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x23ecUL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x30968UL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x3d55d7UL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x47e5894UL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x4dcb2e8fUL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x4d28ee01dUL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x4592e89951UL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x3875d62ad97UL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x28ba3d3b4c4cUL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x19b4d2f5afb47UL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0xde84bbc20f323UL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x64521b12f0bb0bUL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x242edc955c8a719UL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x9c9a7426e2599c0UL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x1c3dc98f7e969bbbUL;
    revolutions = fraction_product_${v.unsigned.tag}(revolutions, f) + 0x28be60db9391054aUL;
    return times_power_of_two_${v.tag}(revolutions, -exponent >> 52);
}
</%def>

<%def name="revolutions_of(v)">
// Finite `radians`, in revolutions.
INLINE ${v.of(i64).unsigned} revolutions_of_${v.tag}(${v} radians) {
    const ${v.of(i64)} bits = convert_${v.of(i64)}(as_${v.mask}(radians));
    const ${v.of(i64).unsigned} mantissa = as_${v.of(i64).unsigned}(bits | 0x800000) << 40;
    const ${v.of(i64).unsigned} fraction = fraction_product_${v.of(i64).unsigned.tag}(mantissa, 0x28be60db9391054aUL);
    const ${v.of(i64).unsigned} revolutions = times_power_of_two_${v.of(i64).tag}(fraction, (bits >> 23 & 0xff) - 126);
    return bits < 0 ? -revolutions : revolutions;
}
</%def>

<%def name="sine_cosine(v)">
// The sine of a fraction of a revolution. It leaves the cosine in `cosine`.
INLINE ${v} sine_cosine_${v.tag}(${v.of(i64).unsigned} revolutions, ${v} *cosine) {
    const ${v.unsigned} top = convert_${v.unsigned}(revolutions >> 32), quarter = (top + 0x20000000) >> 30;
    const ${v} a = convert_${v}(as_${v.mask}(top << 2)) * ${f32.literal(6.283185307179586 / 2**34)}, s = a * a;
    const ${v} along = 1 + s * (-0.5f + s * (1.0f / 24 + s * (-1.0f / 720 + s * (1.0f / 40320))));
    const ${v} aside = a + a * s * (-1.0f / 6 + s * (1.0f / 120 + s * (-1.0f / 5040 + s * (1.0f / 362880))));
    const ${v.mask} swaps = (quarter & 1) != 0;
    *cosine = as_${v}(as_${v.unsigned}(swaps ? aside : along) ^ ((quarter + 1) & 2) << 30);
    return as_${v}(as_${v.unsigned}(swaps ? along : aside) ^ (quarter & 2) << 30);
}
</%def>
