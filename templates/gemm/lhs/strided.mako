## Rows of a float array `x`. A left-hand loader holds no barrier and no work-item id. Its `defs` are among these:
##
##     functions()                    C functions that the others call
##     locate(tile)                   statements that find the tile's rows, from `batch` and `row`
##     fetch(tile)                    statements that load the quad at `k`, with zeros for its padding
##     piece(tile, r, j)              the scalar piece j of row r, after a fetch
##     stage(tile, row_step, k_step)  statements that copy the rows from `begin` to `end` into the private `lhs_tile`
##     chunk(tile)                    declares a pointer `chunk` to the first row at `k`, with `chunk_length` values
##
## im2col.mako describes index, locate_indexed and indexed, which read the rows in place through a table of offsets.
## quantized.mako describes prepare, scale, sum and compensation.
<%page args="x, reads_in_place"/>

<%def name="functions()"></%def>

<%def name="locate(tile)">\
% for r in range(tile.rows):
    global const ${x.type.stored} *row${r} = ${x.at(row=tile.row(r), depth=0)};
% endfor
</%def>

<%def name="fetch(tile)">\
% for r in range(0 if reads_in_place else tile.rows):
    const ${tile.accumulator.vector(4)} quad${r} = \
${_read(tile, f"row{r}", 4, tile.depth.source("k"), tile.depth.remaining("k"))};
% endfor
</%def>

<%def name="piece(tile, r, j)" filter="trim" buffered="True">
${f"(row{r} + k)[{j}]" if reads_in_place else f"quad{r}.s{j}"}
</%def>

<%def name="chunk(tile)">\
    global const ${x.type.stored} *chunk = row0 + k;
    const int chunk_length = length - k;\
</%def>

<%def name="stage(tile, row_step, k_step)">\
% if row_step == 1:
    ${_copy_across_rows(tile, tile.accumulator.vector(k_step))}\
% elif tile.depth.pads_groups:
    for (int k = begin; k < end; k += 4) {
        ${_copy(tile, 4, row_step, tile.depth.source("k"), tile.depth.remaining("k"))}\
    }\
% else:
    int k = begin;
    for (; k + ${tile.width} <= min(end, length); k += ${tile.width}) {
        ${_copy(tile, tile.width, row_step, "k", None)}\
    }
    for (; k < end; k++) {
        ${_copy(tile, 1, row_step, "k", "length - k")}\
    }\
% endif
</%def>

## Neighbouring rows are neighbours in memory, and each k is a stream of its own: too many for a CPU to foresee.
<%def name="_copy_across_rows(tile, vector)">\
    for (int k = begin; k < end; k++) {
        global const ${x.type.stored} *rows = ${x.at(depth="k")};
        prefetch_${x.type.tag}x1(rows + ${128 // x.type.size});
        const ${vector} values = \
${vector.convert(x.read_at("rows", vector.width, "row", "k < length ? M - row : 0"), x.type)};
        ${vector.vstore("values", f"lhs_tile + (k - begin) * {vector.width}")};
    }\
</%def>

<%def name="_copy(tile, width, row_step, source, count)">\
% for r in range(tile.rows):
    ${tile.accumulator.vector(width).vstore(
        _read(tile, f"row{r}", width, source, count), f"{plus('lhs_tile', r * row_step)} + (k - begin)"
    )};
% endfor
</%def>

<%def name="_read(tile, row, width, k, count)" filter="trim" buffered="True">
${tile.accumulator.vector(width).convert(x.read_from(row, width, "depth", k, count), x.type)}
</%def>
