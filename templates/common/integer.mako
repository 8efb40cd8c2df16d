## Integer arithmetic with NumPy's edge cases. C leaves signed overflow and division by zero undefined,
## and OpenCL wraps shift counts.

<%def name="_wrapping(v, name, operator)">
INLINE ${v} ${name}_${v.tag}(${v} a, ${v} b) {
% if v.scalar.is_float:
    return a ${operator} b;
% elif v.scalar.size < 4:
    return convert_${v}(convert_${v.of(u32)}(a) ${operator} convert_${v.of(u32)}(b));
% else:
    return as_${v}(as_${v.unsigned}(a) ${operator} as_${v.unsigned}(b));
% endif
}
</%def>

<%def name="add(v)">${_wrapping(v, "add", "+")}</%def>
<%def name="subtract(v)">${_wrapping(v, "subtract", "-")}</%def>
<%def name="multiply(v)">${_wrapping(v, "multiply", "*")}</%def>

<%def name="negate(v)">
INLINE ${v} negate_${v.tag}(${v} a) {
    return subtract_${v.tag}((${v})0, a);
}
</%def>

<%def name="magnitude(v)">
INLINE ${v} magnitude_${v.tag}(${v} a) {
    return a < (${v})0 ? negate_${v.tag}(a) : a;
}
</%def>

## Devices divide and shift narrow integers in 32 bits anyway, and LLVM 19 under Mesa crashes on some
## choices between chars.
<%def name="_in_32_bits(v, name)">\
    return convert_${v}(${name}_${v.of(i32).tag}(convert_${v.of(i32)}(a), convert_${v.of(i32)}(b)));\
</%def>

<%def name="quotient(v)">
// Rounds down; a zero divisor gives zero.
INLINE ${v} quotient_${v.tag}(${v} a, ${v} b) {
% if v.scalar.size < 4:
    ${_in_32_bits(v, "quotient")}
% elif v.scalar.kind == "u":
    return b == (${v})0 ? (${v})0 : a / max(b, (${v})1);
% else:
    const ${v} safe = (b == (${v})0) | (b == (${v})-1) ? (${v})1 : b;  // MIN / -1 traps
    const ${v} truncated = a / safe;
    const ${v} floored = (truncated * safe != a) & ((a ^ safe) < (${v})0) ? truncated - (${v})1 : truncated;
    return b == (${v})0 ? (${v})0 : b == (${v})-1 ? negate_${v.tag}(a) : floored;
% endif
}
</%def>

<%def name="modulo(v)">
INLINE ${v} modulo_${v.tag}(${v} a, ${v} b) {
% if v.scalar.size < 4:
    ${_in_32_bits(v, "modulo")}
% else:
    return b == (${v})0 ? (${v})0 : subtract_${v.tag}(a, multiply_${v.tag}(quotient_${v.tag}(a, b), b));
% endif
}
</%def>

<%def name="power(v)">
// By squaring. A negative exponent gives the true value cut toward zero.
INLINE ${v} power_${v.tag}(${v} base, ${v} exponent) {
    ${v} result = (exponent < (${v})0) & (magnitude_${v.tag}(base) != (${v})1) ? (${v})0 : (${v})1;
    for (int bit = 0; bit < ${8 * v.scalar.size}; bit++) {
        result = (exponent & (${v})1) != (${v})0 ? multiply_${v.tag}(result, base) : result;
        base = multiply_${v.tag}(base, base);
        exponent >>= 1;
    }
    return result;
}
</%def>

<%def name="shift_left(v)">
INLINE ${v} shift_left_${v.tag}(${v} a, ${v} b) {
% if v.scalar.size < 4:
    ${_in_32_bits(v, "shift_left")}
% else:
    const ${v.unsigned} count = as_${v.unsigned}(b);
    return count < (${v.unsigned})${8 * v.scalar.size} ? convert_${v}(as_${v.unsigned}(a) << count) : (${v})0;
% endif
}
</%def>

<%def name="shift_right(v)">
INLINE ${v} shift_right_${v.tag}(${v} a, ${v} b) {
% if v.scalar.size < 4:
    ${_in_32_bits(v, "shift_right")}
% else:
    const ${v} sign = a < (${v})0 ? (${v})-1 : (${v})0;
    return as_${v.unsigned}(b) < (${v.unsigned})${8 * v.scalar.size} ? a >> b : sign;
% endif
}
</%def>

<%def name="order(v)">
// -1, 0 or 1 as `a` is less than, equal to or greater than the signed number whose bits are `b`.
INLINE ${v} order_${v.tag}(${v} a, ${v} b) {
    return (a > b) | (as_${v.mask}(b) < 0) ? (${v})1 : a == b ? (${v})0 : (${v})-1;
}
</%def>
