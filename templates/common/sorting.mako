## Sort keys, entries (a key with its column) and masses (probabilities in fixed point), as in sorting/keys.py.
## The type in the name of an entry's helper is that of its key.

<%def name="float_key(v)">
// An integer that rises with the float whose bits it is given. The two zeros are equal, and every NaN is largest.
INLINE ${v} float_key_${v.tag}(${v} bits, ${v.one} sign, ${v.one} largest_number) {
    const ${v} magnitude = bits & (sign - 1), key = bits >= sign ? sign - magnitude : sign + magnitude;
    return magnitude > largest_number ? (${v})(sign + (sign - 1)) : key;
}
</%def>

<%def name="entry_of(v)">
% if v.scalar.size == 4:
INLINE ulong entry_of_${v.tag}(uint key, int col) {
    return (ulong)key << 32 | (uint)col;
}
% else:
INLINE ulong2 entry_of_${v.tag}(ulong key, int col) {
    return (ulong2)(col, key);
}
% endif
</%def>

<%def name="entry_key(v)">
INLINE ${v} entry_key_${v.tag}(${_entry(v)} entry) {
    return ${"entry >> 32" if v.scalar.size == 4 else "entry.hi"};
}
</%def>

<%def name="entry_col(v)">
INLINE int entry_col_${v.tag}(${_entry(v)} entry) {
    return ${"entry" if v.scalar.size == 4 else "entry.lo"};
}
</%def>

<%def name="precedes(v)">
INLINE bool precedes_${v.tag}(${_entry(v)} a, ${_entry(v)} b) {
    return ${"a < b" if v.scalar.size == 4 else "(a.hi < b.hi) | ((a.hi == b.hi) & (a.lo < b.lo))"};
}
</%def>

<%def name="_entry(v)">${"ulong" if v.scalar.size == 4 else "ulong2"}</%def>

<%def name="lane_or(v)">
INLINE ${v.one} lane_or_${v.tag}(${v} a) {
    return ${f"lane_or_{v.half.tag}(a.lo | a.hi)" if v.width > 1 else "a"};
}
</%def>

<%def name="token_depth(v)">
// How far a logit lies under its row's peak, over the temperature; at most 44, where no mass is left.
// A NaN is the peak, and an infinite peak is as deep as its equals.
INLINE ${v.of(f32)} token_depth_${v.tag}(${v} logit, ${v.one} peak, ${v.one} inverse_temperature) {
    const ${v} depth = (logit == peak) | (logit != logit) ? ${v.constant(0)} : (peak - logit) * inverse_temperature;
    return ${v.of(f32).convert(f"depth < 44 ? depth : {v.constant(44)}", v.scalar)};
}
</%def>

<%def name="token_mass(v)">
// To be cut to an integer.
INLINE ${v} token_mass_${v.tag}(${v} depth, long unit) {
    return exp_${v.tag}(-depth) * (float)unit;
}
</%def>

<%def name="share_of(v)">
// That much of `mass`, rounded down, and less than all of it whatever `share` is.
INLINE ulong share_of_${v.tag}(${v} share, ulong mass) {
    return mul_hi(share >= 1 ? ULONG_MAX : share > 0 ? (ulong)(share * 0x1p64f) : 0, mass);
}
</%def>

<%def name="running_lanes(v)">
// Each lane plus those before it. In a round, the upper half of each group of lanes gains the sum of the lower.
INLINE ${v} running_lanes_${v.tag}(${v} a) {
% for half in (half for half in (1, 2, 4, 8) if half < v.width):
    a += ${v.join(v.lane("a", lane // half * half - 1) if lane & half else "0" for lane in range(v.width))};
% endfor
    return a;
}
</%def>

<%def name="lane_bits(v)">
// Bit i is set where lane i of `mask` is. OpenCL's own `any` goes lane by lane on PoCL.
INLINE uint lane_bits_${v.tag}(${v} mask) {
% if v.tag == "i32x16":
#if defined(__AVX512DQ__)
    return __builtin_ia32_cvtd2mask512(mask);
#endif
% elif v.tag == "i32x8":
#if defined(__AVX__)
    return __builtin_ia32_movmskps256(as_float8(mask));
#endif
% endif
    return lane_or_${v.tag}(mask & ${v.join(str(1 << lane) for lane in range(v.width))});
}
</%def>

<%def name="with_inserted(v)">
// One vector of a sorted list, once `entry` has joined the list. `before` is the vector in front of it.
INLINE ${v} with_inserted_${v.tag}(${v} own, ${v} before, ${v.one} entry) {
    const ${v} moved = ${v.join([v.lane("before", v.width - 1), *(v.lane("own", n) for n in range(v.width - 1))])};
    const ${v} arriving = moved > entry ? moved : (${v})entry;
    return own < arriving ? own : arriving;
}
</%def>
