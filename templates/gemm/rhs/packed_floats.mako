## Packed float weights: a quad of a panel is four rows of adjacent columns.
<%page args="w"/>
<%inherit file="packed.mako"/>
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="fetch(tile)">\
% for v in range(tile.vectors):
    global const ${w.panels.stored.stored} *weights${v} = ${parent.quad(v)};
% endfor
</%def>

<%def name="value(tile, v, j)" filter="trim" buffered="True">
${tile.piece.convert(
    f"load_aligned_{w.panels.stored.tag}x{tile.width}({plus(f'weights{v}', j * w.panels.panel)})", w.panels.stored
)}
</%def>

## For the schedule `registers`. After the last block of K, the next is the first one of the following columns.
## Each tile of rows takes its `share` of every quad, which is two cache lines.
<%def name="locate_next_block(tile)">\
    const int share = (row - first_row) / ${tile.rows} * ${128 // w.panels.stored.size};
    const long next_block = end < K ? block_depth * ${w.panels.panel} \
: (long)(last_col - first_col) * K - (long)begin * ${w.panels.panel};
    const long ahead = share < ${w.panels.quad_step} ? next_block + share : 0;
</%def>

<%def name="prefetch_next_block(tile)">\
% for v in range(0, tile.vectors, max(1, w.panels.panel // tile.width)):
    % for line in range(2):
    prefetch_${w.panels.stored.tag}x1(${plus(f"weights{v} + ahead", line * 64 // w.panels.stored.size)});
    % endfor
% endfor
</%def>

<%def name="chunk(span)">\
    global const ${w.panels.stored.stored} *chunk = ${_address("col", "k", span)};
    const int chunk_length = ${span};\
</%def>

<%def name="depth_stride()">${w.panels.panel}</%def>

<%def name="async_copy(row, cols)">\
% for first in range(0, cols, w.panels.panel):
    copied = async_work_group_copy(
        &${row}[${first}],
        ${_address(plus("first_col", first), "k", min(cols, w.panels.panel))},
        ${min(cols, w.panels.panel)}, copied);
% endfor
</%def>

## Where `span` columns lie side by side.
<%def name="_address(col, k, span)" filter="trim" buffered="True">
${panels.column(w.panels, f"(uint)({parent.column(col, span)})")} + (long)${k} * ${w.panels.panel}
</%def>
