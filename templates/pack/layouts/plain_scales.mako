## For layouts whose scales are an array of their own, seen along n and group.
## With zero points they are seen as bits, and the layout has the defs `zero(n, group)` and `write_zeros(zero)`.
<%page args="scales, format"/>

<%def name="functions()"></%def>

<%def name="find_scale(n, group)">\
    const float scale = ${n} < N ? ${scales.read(1, "group", n=n, group=group)} : 0;\
</%def>

<%def name="write_scale(value, n, group)">${scales.write(value, 1, "group", n=n, group=group)}</%def>

<%def name="entry(plane, n, group)" filter="trim" buffered="True">
${scales.read(1, "group", n=n, group=group) if plane in format.scales else self.zero(n, group)}
</%def>

<%def name="write_entries(entry)">\
    ${write_scale(entry(*format.scales, "n", "group"), "n", "group")}
    ${self.write_zeros(lambda n, group: entry(format.planes[-1], n, group))}\
</%def>
