## Indices into an axis.

<%def name="place_of(v)">
// Where an index points along an axis of `length`: at `length` or beyond, if it is out of range.
INLINE ulong place_of_${v.tag}(${v} index, long length) {
% if v.scalar.kind == "i":
    return index < 0 ? index + length : index;
% else:
    return index;
% endif
}
</%def>
