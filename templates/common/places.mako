## Indices into an axis.

<%def name="place_of(v)">
// Where an index points along an axis of `length`: at `length` or beyond, if it is out of range.
INLINE ${v.of(i64).unsigned} place_of_${v.tag}(${v} index, long length) {
% if v.scalar.kind == "i":
    const ${v.of(i64)} wide = ${v.of(i64).convert("index", v.scalar)};
    return as_${v.of(i64).unsigned}(wide < 0 ? wide + length : wide);
% else:
    return ${v.of(i64).unsigned.convert("index", v.scalar)};
% endif
}
</%def>
