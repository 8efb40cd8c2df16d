## What every schedule does with the tile `tile` of one work-item, whose corner is (row, col).
##
##     sum<r>_<v>    products of one segment of K, in registers
##     total[]       the segments so far, scaled
<%namespace name="lhs" file="${context['lhs_file']}"/>
<%namespace name="rhs" file="${context['rhs_file']}"/>
<%namespace name="dot" file="${context['tile'].dot.template}"/>

<%def name="functions()">
${lhs.functions()}
${rhs.functions()}
</%def>

<%def name="declare_totals()">${tile.total} total[${tile.size}] = {${", ".join(["0"] * tile.size)}};</%def>

<%def name="declare_sums(name='sum', type=None)">\
% for r in range(tile.rows):
    ${type or tile.sum} ${", ".join(f"{name}{r}_{v} = 0" for v in range(tile.vectors))};
% endfor
</%def>

## Piece j of vector v, from what rhs.fetch has loaded.
<%def name="unpacked(tile, v, j)" filter="trim" buffered="True">${dot.piece(rhs, tile, v, j)}</%def>

## One quad of K, or its first few `pieces`. `left(tile, r, j)` gives a scalar piece, and `right(tile, v, j)` a vector of them.
<%def name="multiply(left, right, pieces=None)">\
% for j in range(pieces or tile.dot.pieces):
    % for v in range(tile.vectors):
    const ${tile.piece} b${j}_${v} = ${right(tile, v, j)};
    % endfor
    % for r in range(tile.rows):
    const ${tile.piece} a${j}_${r} = ${left(tile, r, j)};
        % for v in range(tile.vectors):
    ${dot.accumulate(f"sum{r}_{v}", f"a{j}_{r}", f"b{j}_{v}")}
        % endfor
    % endfor
% endfor
</%def>

## Adds K from `begin` to `end` to the totals. The body multiplies the quad at `k`, or with a `step` of 1 its first float.
<%def name="segments(begin, end, step=4)">\
% if tile.is_one_segment:
    {
        int k = ${begin};
        const int stop = ${end};
% else:
    for (int k = ${begin}; k < ${end};) {
    % if tile.group and tile.has_whole_groups:
        const int group = (uint)k / ${tile.group}, stop = k + ${tile.group};
    % elif tile.group:
        const int group = (uint)k / ${tile.group}, stop = min(${end}, (group + 1) * ${tile.group});
    % else:
        const int stop = min(${end}, k + ${tile.segment});
    % endif
% endif
% if tile.has_runs:
        ${declare_sums("runs", tile.exact)}\
        while (k < stop) {
            ${declare_sums()}\
            for (const int run_stop = min(stop, k + ${tile.dot.run}); k < run_stop; k += 4) {
                ${caller.body()}\
            }
    % for r, v in tile.cells:
            runs${r}_${v} += ${_exact(r, v)};
    % endfor
        }
% else:
        ${declare_sums()}\
    % if tile.group and tile.has_whole_groups:
        for (int quad = 0; quad < ${tile.group // 4}; quad++, k += 4) {
    % else:
        for (; k < stop; k += ${step}) {
    % endif
            ${caller.body()}\
        }
% endif
        ${fold()}\
    }\
</%def>

## Moves the sums of the segment `group` to the totals.
<%def name="fold()">\
% for v in range(tile.vectors if tile.group else 0):
    const ${tile.result} scale${v} = ${tile.result.convert(rhs.scale(tile, tile.col(v), "group"), f32)};
% endfor
% for i, (r, v) in enumerate(tile.cells):
    % if tile.dot.is_integer and tile.group:
    total[${i}] += ${_rescaled(f"runs{r}_{v}" if tile.has_runs else _exact(r, v), f"row + {r}", "group", f"scale{v}")};
    % elif tile.dot.is_integer:
    total[${i}] += ${_exact(r, v)};
    % else:
    total[${i}] ${"=" if tile.is_one_segment else "+="} sum${r}_${v}${f" * scale{v}" if tile.group else ""};
    % endif
% endfor
</%def>

## The product that one total, which is at (row, col), stands for.
<%def name="product(total, row, col)" filter="trim" buffered="True">
% if tile.group or not tile.is_scaled:
${total}
% elif tile.dot.is_integer:
${_rescaled(total, row, "0", tile.result.convert(rhs.scale(tile, col, "0"), f32))}
% else:
${total} * ${tile.result.convert(rhs.scale(tile, col, "0"), f32)}
% endif
</%def>

## Finishes one total and stores it. `count` is as in FusionCode.statements.
<%def name="finish(total, count, row, col)">\
    const ${tile.result} y = ${product(total, row, col)};
    ${epilogue.statements(tile.width, "col", count, {"y": "y"}, row=row, col=col)}\
</%def>

## Finishes the totals that lie inside the output. A GPU must unroll this, to keep them in registers.
<%def name="finish_all()">${_finish_each("total", "unroll")}</%def>

## A whole tile goes straight from the registers to the output. Any other goes to the array `kept`, from where
## one short loop finishes it.
<%def name="finish_on_cpu(kept, is_done=None)">\
    if (${f"{is_done} && " * bool(is_done)}row + ${tile.rows} <= M && col + ${tile.cols} <= N) {
        #pragma unroll
        for (int i = 0; i < ${tile.size}; i++) {
            ${finish("total[i]", None, f"row + i / {tile.vectors}", f"col + i % {tile.vectors} * {tile.vector_step}")}
        }
    } else {
        #pragma unroll
        for (int i = 0; i < ${tile.size}; i++) ${kept}[i] = total[i];
        ${f"if ({is_done}) " * bool(is_done)}{
            ${_finish_each(kept, "nounroll")}
        }
    }\
</%def>

## Where the output's rows are adjacent in memory, the totals in `kept` are turned so that a vector holds a column.
<%def name="finish_transposed(kept, down)">\
    const int count = min(${tile.rows}, M - row);
    for (int v = 0, first = col; v < ${tile.vectors} && first < N; v++, first += ${tile.width}) {
        ${tile.result} block[${tile.width}] = {${", ".join(product(f"{kept}[{r * tile.vectors} + v]", f"row + {r}", "first") if r < tile.rows else "0" for r in range(tile.width))}};
        transpose_block_${tile.result.tag}(block);
        #pragma nounroll
        for (int lane = 0; lane < min(${tile.width}, N - first); lane++) {
            const ${down} y = block[lane].s${"0123456789abcdef"[: down.width]};
            ${epilogue.statements(down.width, "row", "count", {"y": "y"}, col="first + lane")}
            ${epilogue.prefetch(col="first + lane")}
        }
    }\
</%def>

## Adds up the totals of the work-items that share a tile, each of which has its `split`, and finishes them.
<%def name="share_and_finish(splits, columns, column)">\
    local ${tile.total} shares[${tile.size}][${splits}][${columns}];
% for i in range(tile.size):
    shares[${i}][split][${column}] = total[${i}];
% endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = split; i < ${tile.size}; i += ${splits}) {
        const int out_row = row + i / ${tile.vectors}, out_col = col + i % ${tile.vectors} * ${tile.width};
        if (out_row < M && out_col < N) {
            ${tile.total} whole = shares[i][0][${column}];
            for (int other = 1; other < ${splits}; other++) whole += shares[i][other][${column}];
            ${finish("whole", "N - out_col", "out_row", "out_col")}
        }
    }\
</%def>

<%def name="_finish_each(totals, pragma)">\
    #pragma ${pragma}
    for (int i = 0; i < ${tile.size}; i++) {
        const int out_row = row + i / ${tile.vectors}, out_col = col + i % ${tile.vectors} * ${tile.vector_step};
        if (out_row < M && out_col < N) {
            ${finish(f"{totals}[i]", "N - out_col", "out_row", "out_col")}
        }
    }\
</%def>

<%def name="_exact(r, v)" filter="trim" buffered="True">
${tile.exact.convert(dot.as_integer(f"sum{r}_{v}"), i32)}
</%def>

<%def name="_rescaled(exact, row, group, scale)" filter="trim" buffered="True">
% if tile.dot.takes_codes:
convert_${tile.result}(${exact} - ${lhs.excess(row, group)}) * (${scale} * ${lhs.scale(row, group)})
% else:
convert_${tile.result}(${exact}) * (${scale} * ${lhs.scale(row, group)})
% endif
</%def>
