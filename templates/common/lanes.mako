## Work across the lanes of float vectors.

## Statements that return a built-in `function` of the vectors `names`, for one whose vector form cannot be trusted.
<%def name="one_by_one(v, function, *names)">\
% for name in names:
    ${v.scalar.c} ${name}_lanes[${v.width}];
    ${v.vstore(name, f"{name}_lanes")};
% endfor
    for (int i = 0; i < ${v.width}; i++) {
        ${names[0]}_lanes[i] = ${function}(${", ".join(f"{name}_lanes[i]" for name in names)});
    }
    return ${v.vload(f"{names[0]}_lanes")};
</%def>

<%def name="lane_peak(v)">
// The largest lane. None may be NaN.
INLINE ${v.scalar.c} lane_peak_${v.tag}(${v} a) {
    return ${f"lane_peak_{v.half.tag}(a.lo > a.hi ? a.lo : a.hi)" if v.width > 1 else "a"};
}
</%def>

<%def name="_folded(v, first, count)">\
% if count == 1:
parts[${first}]\
% else:
add_neighbours_${v.tag}(${_folded(v, first, count // 2)}, ${_folded(v, first + count // 2, count // 2)})\
% endif
</%def>

<%def name="add_neighbours(v)">
INLINE ${v} add_neighbours_${v.tag}(${v} a, ${v} b) {
    return (${v})(a.even, b.even) + (${v})(a.odd, b.odd);
}
</%def>

<%def name="lane_sums(v)">
// Lane i is the sum of the lanes of parts[i].
INLINE ${v} lane_sums_${v.tag}(const ${v} *parts) {
    return ${_folded(v, 0, v.width)};
}
</%def>
