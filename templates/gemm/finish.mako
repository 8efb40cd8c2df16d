## How the totals that sums.mako leaves in `total[]` go through the epilogue to the output.
## Where K is split across work-groups, `epilogue` only stores them as they are, for merge.mako.
<%page args="tile, epilogue, grid, ignores_unroll"/>
<%namespace name="sums" file="sums.mako"/>

## One vector. `count` is as in FusionCode.statements.
<%def name="vector(total, count, row, col)">\
% if grid.is_split:
    const ${tile.total} y = ${total};
% elif grid.routing:
    const ${tile.result} y = bucket < E ? ${sums.product(total, row, col)} : (${tile.result})NAN;
% else:
    const ${tile.result} y = ${sums.product(total, row, col)};
% endif
    ${epilogue.statements(tile.width, "col", count, {"y": "y"}, row=row, col=col)}\
</%def>

## The totals that lie inside the output. A GPU must unroll this, to keep them in registers.
<%def name="inside(totals='total', pragma='unroll')">\
% if ignores_unroll:
    % for i in range(tile.size):
    {
        const int i = ${i};
        ${_one_inside(totals)}\
    }
    % endfor
% else:
    #pragma ${pragma}
    for (int i = 0; i < ${tile.size}; i++) {
        ${_one_inside(totals)}\
    }\
% endif
</%def>

<%def name="_one_inside(totals)">\
    ${_locate()}
    if (${_is_inside()}) {
        ${vector(f"{totals}[i]", "N - out_col", "out_row", "out_col")}
    }
</%def>

## A full tile with contiguous stores goes straight from registers to the output. Any other goes through the array
## `kept` and one short loop. Until the C condition `is_done` holds, a tile is only kept, for the next block of K.
<%def name="on_cpu(kept, is_done=None)">\
% if tile.width == 1 or epilogue.sinks[0].is_unit("col"):
    if (${f"{is_done} && " if is_done else ""}row + ${tile.rows} <= M && col + ${tile.cols} <= N) {
        #pragma unroll
        for (int i = 0; i < ${tile.size}; i++) {
            ${_locate()}
            ${vector("total[i]", None, "out_row", "out_col")}
        }
    } else {
% else:
    {
% endif
        #pragma unroll
        for (int i = 0; i < ${tile.size}; i++) ${kept}[i] = total[i];
% if is_done:
        if (${is_done}) {
            ${inside(kept, "nounroll")}
        }
% else:
        ${inside(kept, "nounroll")}
% endif
    }\
</%def>

## Where the output's rows are adjacent, the totals in `kept` are transposed so that a vector holds a `column`.
<%def name="transposed(kept, column)">\
    const int count = min(${tile.rows}, M - row);
    for (int v = 0, first = col; v < ${tile.vectors} && first < N; v++, first += ${tile.width}) {
        ${tile.result} square[${tile.width}] = {
% for r in range(tile.rows):
            ${sums.product(f"{kept}[{plus('v', r * tile.vectors)}]", plus("row", r), "first")},
% endfor
% if tile.rows < tile.width:
            ${", ".join(["0"] * (tile.width - tile.rows))}
% endif
        };
        transpose_block_${tile.result.tag}(square);
        #pragma nounroll
        for (int lane = 0; lane < min(${tile.width}, N - first); lane++) {
            const ${column} y = square[lane].s${"0123456789abcdef"[: column.width]};
            ${epilogue.statements(column.width, "row", "count", {"y": "y"}, col="first + lane")}
            ${epilogue.prefetch(col="first + lane")}
        }
    }\
</%def>

## First adds up the totals of the work-items that share a tile, each of which has its `split`.
<%def name="shared(splits, columns, column)">\
% if grid.teams > 1:
    const int slot = ${plus(times(over("get_local_id(0)", grid.team_size), columns), column)};
    ${_shared(splits, grid.teams * columns, "slot")}\
% else:
    ${_shared(splits, columns, column)}\
% endif
</%def>

<%def name="_shared(splits, columns, column)">\
    local ${tile.total} shares[${tile.size}][${splits}][${columns}];
% for i in range(tile.size):
    shares[${i}][split][${column}] = total[${i}];
% endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = split; i < ${tile.size}; i += ${splits}) {
        ${_locate()}
        if (${_is_inside()}) {
            ${tile.total} whole = shares[i][0][${column}];
            for (int other = 1; other < ${splits}; other++) whole += shares[i][other][${column}];
            ${vector("whole", "N - out_col", "out_row", "out_col")}
        }
    }\
</%def>

## Where total[i] lies in the output.
<%def name="_locate()">\
    const int out_row = row + ${over("i", tile.vectors)}, \
out_col = ${plus("col", times(modulo("i", tile.vectors), tile.vector_step))};\
</%def>

<%def name="_is_inside()" filter="trim" buffered="True">
out_row < M && out_col < N${" && !is_idle" if grid.teams > 1 else ""}
</%def>
