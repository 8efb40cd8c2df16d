## Rows quantized into the dot's own pieces, with a scale, a sum and a compensation for each group. Either a launch
## before the product puts them in a workspace, or `prepare` puts the tile's rows in private memory of the size `room`.
<%page args="room, space, unquantized"/>
<%namespace name="one_group" file="/quantize/group.mako"/>
<%namespace name="to_pieces" file="/quantize/to_pieces.mako"/>

<%def name="functions()"></%def>

<%def name="prepare(tile)">\
    const int x_row_step = ${room.row_pieces}, x_group_step = ${tile.rows}, top = row;
    ${tile.dot.piece.c} x_pieces[${tile.rows * room.row_pieces}] __attribute__((aligned(64)));
% if tile.dot.is_integer:
    float x_scales[${room.groups * tile.rows}];
% endif
% if tile.dot.is_integer and tile.has_minimum:
    float x_sums[${room.groups * tile.rows}];
% endif
% if tile.needs_compensation:
    ${tile.exact.scalar.c} x_compensation[${room.groups * tile.rows}];
% endif
    for (int place = 0; place < ${tile.rows}; place++) {
        const int row = min(top + place, M - 1), member = 0;
        for (int group = 0, first = 0; first == 0 || first < length; group++, first += group_size) {
            const int count = min(group_size, length - first);
            ${one_group.quantize(to_pieces, "true")}
        }
    }
</%def>

<%def name="locate(tile)">\
% for r in range(tile.rows):
    ${space} const ${tile.dot.piece.c} *row${r} = \
${plus("x_pieces", times(r if room else _place(tile.row(r)), "x_row_step"))};
% endfor
</%def>

<%def name="fetch(tile)">\
% for r in range(tile.rows):
    ${space} const ${tile.dot.piece.c} *quad${r} = (${space} const ${tile.dot.piece.c} *)\
((${space} const char *)row${r} + ${times("(long)k", tile.dot.pieces * tile.dot.piece.size // 4)});
% endfor
</%def>

<%def name="piece(tile, r, j)" buffered="True">quad${r}[${j}]</%def>

<%def name="chunk(tile)">\
    global const char *chunk = (global const char *)row0 + k;
    const int chunk_length = K - k;\
</%def>

<%def name="scale(row, group)" buffered="True">${_of_group("x_scales", row, group)}</%def>

## The sum of a group's quantized values, times their scale.
<%def name="sum(row, group)" buffered="True">${_of_group("x_sums", row, group)}</%def>

## Zero-point compensation: what the offset of the weights' codes adds to a group's sum.
## For a tile that `compensates_first`, it is negated, as two 16-bit halves.
<%def name="compensation(row, group)" buffered="True">${_of_group("x_compensation", row, group)}</%def>

<%def name="_of_group(array, row, group)" filter="trim" buffered="True">
${grouped(plus(array, times(group, "x_group_step")))}[(long)${f"{row} - top" if room else _place(row)}]
</%def>

<%def name="_place(row)" buffered="True">${unquantized.looked_up("row", row)}</%def>
