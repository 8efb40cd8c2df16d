## Tests the indices of max pooling against their windows. The caller declares `size`, the cells of a plane.
<%page args="places, axes"/>
<%namespace name="window" file="/conv/window.mako"/>

## Reads a vector of indices `along` an axis into `place`. Each lane that was read `is_inside` its window or `is_stray`.
<%def name="read_places(ints, along, count)">\
    const ${ints.of(places.type).unsigned} bits = \
as_${ints.of(places.type).unsigned}(${places.read(ints.width, along, count)});
    const ${ints} place = convert_${ints}(min(bits, (${ints.of(places.type).unsigned})size));
    const ${ints} is_read = ${ints.lane_numbers} < ${count or ints.width};
    ${ints} is_inside = is_read & (place < size), rest = place;
% for axis in axes[::-1]:
    {
    % if loop.last:
        const ${ints} cell = rest;
    % else:
        const ${ints.of(i64).unsigned} product = \
convert_${ints.of(i64).unsigned}(as_${ints.unsigned}(rest)) * size_${axis.name}_magic;
        const ${ints} line = convert_${ints}(product >> (31 + size_${axis.name}_shift));
        const ${ints} cell = rest - line * size_${axis.name};
        rest = line;
    % endif
        const ${ints} output = ${plus(axis.name, ints.lane_numbers if axis.name == along else 0)};
        is_inside &= as_${ints.unsigned}(cell - (${window.corner(axis, "output")})) < ${axis.reach};
    }
% endfor
    const ${ints} is_stray = is_read ^ is_inside;
</%def>
