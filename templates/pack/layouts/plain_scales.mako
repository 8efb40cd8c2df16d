## For layouts whose scales are an array of their own, seen along n and group.
<%page args="scales"/>

<%def name="functions()"></%def>

<%def name="find_scale(n, group)">\
    const float scale = ${n} < N ? ${scales.read(1, "group", n=n, group=group)} : 0;\
</%def>

<%def name="write_scale(value, n, group)">${scales.write(value, 1, "group", n=n, group=group)}</%def>
