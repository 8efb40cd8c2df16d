## Rows that the work-group quantizes into local memory, a chunk of K at a time. quantized.mako describes the arrays.
## Unlike other loaders, this one has barriers. `team` work-items share a quantization group.
<%page args="kernel, room, norm, team"/>
<%namespace name="one_group" file="/quantize/group.mako"/>
<%namespace name="to_pieces" file="/quantize/to_pieces.mako"/>

<%def name="functions()"></%def>

<%def name="prepare(tile)">\
    const int x_row_step = ${room.row_pieces}, x_group_step = ${tile.rows}, top = row;
    local ${tile.dot.piece.c} x_pieces[${tile.rows * room.row_pieces}] __attribute__((aligned(16)));
% if tile.dot.is_integer:
    local float x_scales[${room.groups * tile.rows}];
% endif
% if tile.dot.is_integer and tile.has_minimum:
    local float x_sums[${room.groups * tile.rows}];
% endif
% if tile.needs_compensation:
    local ${tile.exact.scalar.c} x_compensation[${room.groups * tile.rows}];
% endif
    ${one_group.declare_shares()}\
</%def>

## Runs the body once for each chunk, which goes from `chunk` to `chunk_end`.
<%def name="each_chunk(tile)">\
% if tile.depth.group:
    for (int chunk = 0, first_group = 0; chunk < K; chunk += ${room.depth}, first_group += ${room.groups}) {
        const int chunk_end = min(chunk + ${room.depth}, K);
        const int tasks = \
${times(over(plus("chunk_end - chunk", tile.depth.padded_group - 1), tile.depth.padded_group), tile.rows)};
        for (int done = 0; done < tasks; done += ${kernel.local_size[0] // team}) {
            ${_take_a_group(tile, "done", "first_group")}\
            ${one_group.quantize(to_pieces, "task < tasks", "int")}
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        ${caller.body()}
        barrier(CLK_LOCAL_MEM_FENCE);
    }\
% else:
    {
        const int tasks = ${tile.rows};
        ${_take_a_group(tile, 0, 0)}\
        ${one_group.find_scale("int")}\
        for (int chunk = 0; chunk < K; chunk += ${room.depth}) {
            const int chunk_end = min(chunk + ${room.depth}, K);
            {
                const int first = chunk, count = task < tasks ? min(chunk_end, length) - chunk : 0;
                ${one_group.encode(to_pieces, "int")}\
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            ${caller.body()}
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        ${one_group.conclude(to_pieces, "task < tasks")}\
        barrier(CLK_LOCAL_MEM_FENCE);
    }\
% endif
</%def>

## Each team takes one group of one row. `group` counts from the chunk's first.
<%def name="_take_a_group(tile, done, first_group)">\
    const int task = ${plus(done, over("item", team))}, member = ${modulo("item", team)};
    const int place = ${modulo("task", tile.rows)}, group = ${over("task", tile.rows) if tile.depth.group else 0};
    const int row = min(top + place, M - 1), first = ${times(plus(first_group, "group"), "group_size")};
    const int count = task < tasks ? min(group_size, length - first) : 0;
% if norm:
    const float2 x_row_norm = norms[place];
% endif
</%def>

<%def name="locate(tile)"></%def>

<%def name="fetch(tile)">\
% for r in range(tile.rows):
    local const ${tile.dot.piece.c} *quad${r} = (local const ${tile.dot.piece.c} *)\
((local const char *)${grouped(plus("x_pieces", r * room.row_pieces))} + ${times("(k - chunk)", tile.dot.pieces)});
% endfor
</%def>

<%def name="piece(tile, r, j)" buffered="True">quad${r}[${j}]</%def>

<%def name="scale(row, group)" buffered="True">${_of_group("x_scales", row, group)}</%def>
<%def name="sum(row, group)" buffered="True">${_of_group("x_sums", row, group)}</%def>
<%def name="compensation(row, group)" buffered="True">${_of_group("x_compensation", row, group)}</%def>

<%def name="_of_group(array, row, group)" filter="trim" buffered="True">
${array}[${plus(0 if group == "0" else f"({group} - first_group) * x_group_step", f"{row} - top")}]
</%def>
