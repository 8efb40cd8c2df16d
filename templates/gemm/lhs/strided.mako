## Rows of a float array `a`. Every left-hand loader has these defs, and holds no barrier and no work-item id:
##
##     functions()               C functions that the others call
##     locate(t)                 statements that find the tile's rows, from `batch` and `row`
##     fetch(t)                  statements that load the quad at `k`, with zeros for its padding
##     piece(t, r, j)            the scalar piece j of row r, after a fetch
##     stage(t, row_step, k_step)   statements that copy the located rows from `begin` to `end` into the private `lhs_tile`

<%def name="functions()"></%def>

<%def name="locate(t)">\
% for r in range(t.rows):
    global const ${a.type.stored} *row${r} = ${a.at(row=t.row(r), depth=0)};
% endfor
</%def>

<%def name="fetch(t)">\
% for r in range(t.rows if not _reads_in_place(t) else 0):
    const ${t.accumulator.vector(4)} quad${r} = ${_read(t, f"row{r}", 4, t.depth.source("k"), t.depth.remaining("k"))};
% endfor
</%def>

<%def name="piece(t, r, j)" filter="trim" buffered="True">
${f"(row{r} + k)[{j}]" if _reads_in_place(t) else f"quad{r}.s{j}"}
</%def>

<%def name="stage(t, row_step, k_step)">\
% if row_step == 1:
    ${_copy_across_rows(t, t.accumulator.vector(k_step))}\
% else:
    % if t.depth.pads_groups:
    for (int k = begin; k < end; k += 4) {
        ${_copy(t, 4, row_step, t.depth.source("k"), t.depth.remaining("k"))}\
    }\
    % else:
    int k = begin;
    for (; k + ${t.width} <= min(end, length); k += ${t.width}) {
        ${_copy(t, t.width, row_step, "k", None)}\
    }
    for (; k < end; k++) {
        ${_copy(t, 1, row_step, "k", "length - k")}\
    }\
    % endif
% endif
</%def>

## Neighbouring rows are neighbours in memory, and each k is a stream of its own: too many for a CPU to foresee.
<%def name="_copy_across_rows(t, vector)">\
    for (int k = begin; k < end; k++) {
        prefetch_${a.type.tag}x1(${a.at(row=f"row + {128 // a.type.size}", depth="k")});
        ${vector.vstore(vector.convert(a.read_at(a.at(depth="k"), vector.width, "row", "k < length ? M - row : 0"), a.type), f"lhs_tile + (k - begin) * {vector.width}")};
    }\
</%def>

<%def name="_copy(t, width, row_step, source, count)">\
% for r in range(t.rows):
    ${t.accumulator.vector(width).vstore(_read(t, f"row{r}", width, source, count), f"lhs_tile + {r * row_step} + (k - begin)")};
% endfor
</%def>

<%def name="_read(t, row, width, k, count)" filter="trim" buffered="True">
${t.accumulator.vector(width).convert(a.read_from(row, width, "depth", k, count), a.type)}
</%def>

## Not empty when a piece can be broadcast straight from memory.
<%def name="_reads_in_place(t)" filter="trim" buffered="True">
${"yes" * (a.type is t.accumulator and a.is_unit("depth") and not t.depth.is_ragged)}
</%def>
