## Integer division by a number that the host knows, as a product and a shift.

<%def name="divide_by(v)">
// n / d for n >= 0, given the multiplier and shift that the host made from d.
INLINE int divide_by_${v.tag}(int n, uint magic, uint shift) {
    return (uint)((ulong)(2 * (uint)n) * magic >> 32) >> shift;
}
</%def>
