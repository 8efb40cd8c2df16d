## For masked attention, where a weight of zero times an infinity or a NaN must give zero.

<%def name="has_true(v)">
INLINE bool has_true_${v.tag}(${v} flags) {
    return ${f"has_true_{v.half.tag}(flags.lo | flags.hi)" if v.width > 1 else "flags != 0"};
}
</%def>

<%def name="finite_or_zero(v)">
// Nothing is lost for a query or a key: where one that is not finite is seen, the score carries its NaN.
INLINE ${v} finite_or_zero_${v.tag}(${v} a) {
    return fabs(a) < INFINITY ? a : ${v.constant(0)};
}
</%def>
