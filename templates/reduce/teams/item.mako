## A team of one: each work-item takes a few blocks in turn, and shares nothing.
<%page args="nest"/>

<%def name="summary()">one work-item</%def>

<%def name="each_block()">\
    const int team_size = 1, member = 0;
    const ${nest.index} first_block = get_global_id(0) * batch, last_block = min(first_block + batch, blocks);
    for (${nest.index} block = first_block; block < last_block; block++) {
        ${caller.body()}
    }\
</%def>

<%def name="unless_idle()">${caller.body()}</%def>

<%def name="merge(width, state)"></%def>

<%def name="part()"></%def>
