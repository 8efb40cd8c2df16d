## Rows that quantize/rows.mako has written as the dot's own pieces, with a scale and a sum for each group.

<%def name="functions()"></%def>

<%def name="locate(t)">\
% for r in range(t.rows):
    global const ${t.dot.piece.c} *row${r} = x_pieces + ${t.row(r)} * x_row_step;
% endfor
</%def>

<%def name="fetch(t)"></%def>

<%def name="piece(t, r, j)" filter="trim" buffered="True">
((global const ${t.dot.piece.c} *)((global const char *)row${r} + (long)k * ${t.dot.pieces * t.dot.piece.size // 4}))[${j}]
</%def>

<%def name="scale(row, group)" buffered="True">x_scales[${row} * x_groups + ${group}]</%def>

## What the offset of the weights' codes adds to a group's sum.
<%def name="excess(row, group)" buffered="True">x_excess[${row} * x_groups + ${group}]</%def>
