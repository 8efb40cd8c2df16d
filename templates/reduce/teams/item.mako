## A team of one: each work-item takes a few tiles in turn, and shares nothing.

<%def name="summary()">one work-item</%def>

<%def name="each_tile()">\
    const int members = 1, member = 0;
    const ${tiling.index} first_tile = get_global_id(0) * batch, last_tile = min(first_tile + batch, tiles);
    for (${tiling.index} tile = first_tile; tile < last_tile; tile++) {
        ${caller.body()}
    }\
</%def>

<%def name="unless_idle()">${caller.body()}</%def>

<%def name="merge(width, state)"></%def>
