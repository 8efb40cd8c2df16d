## What every schedule does with the tile `t` of one work-item, whose corner is (row, col).
##
##     sum<r>_<v>    products of one segment of K, in registers
##     total[]       the segments so far, scaled
<%namespace name="lhs" file="${context['lhs_file']}"/>
<%namespace name="rhs" file="${context['rhs_file']}"/>
<%namespace name="dot" file="${context['t'].dot.template}"/>

<%def name="functions()">
${lhs.functions()}
${rhs.functions()}
</%def>

<%def name="declare_sums(name='sum', type=None)">\
% for r in range(t.rows):
    ${type or t.sum} ${", ".join(f"{name}{r}_{v} = 0" for v in range(t.vectors))};
% endfor
</%def>

## Piece j of vector v, from what rhs.fetch has loaded.
<%def name="unpacked(t, v, j)" filter="trim" buffered="True">${dot.piece(rhs, t, v, j)}</%def>

## One quad of K. `left(t, r, j)` gives a scalar piece, and `right(t, v, j)` a vector of them.
<%def name="multiply(left, right)">\
% for j in range(t.dot.pieces):
    % for v in range(t.vectors):
    const ${t.piece} b${j}_${v} = ${right(t, v, j)};
    % endfor
    % for r in range(t.rows):
    const ${t.piece} a${j}_${r} = ${left(t, r, j)};
        % for v in range(t.vectors):
    ${dot.accumulate(f"sum{r}_{v}", f"a{j}_{r}", f"b{j}_{v}")}
        % endfor
    % endfor
% endfor
</%def>

## Adds K from `begin` to `end` to the totals. The body multiplies the quad at `k`.
<%def name="segments(begin, end)">\
    for (int k = ${begin}; k < ${end};) {
% if t.group and t.has_whole_groups:
        const int group = (uint)k / ${t.group}, stop = k + ${t.group};
% elif t.group:
        const int group = (uint)k / ${t.group}, stop = min(${end}, (group + 1) * ${t.group});
% else:
        const int stop = min(${end}, k + ${t.segment});
% endif
% if t.has_runs:
        ${declare_sums("runs", t.exact)}\
        while (k < stop) {
            ${declare_sums()}\
            for (const int run_stop = min(stop, k + ${t.dot.run}); k < run_stop; k += 4) {
                ${caller.body()}\
            }
    % for r, v in t.cells:
            runs${r}_${v} += ${_exact(r, v)};
    % endfor
        }
% else:
        ${declare_sums()}\
    % if t.group and t.has_whole_groups:
        for (int quad = 0; quad < ${t.group // 4}; quad++, k += 4) {
    % else:
        for (; k < stop; k += 4) {
    % endif
            ${caller.body()}\
        }
% endif
        ${fold()}\
    }\
</%def>

## Moves the sums of the segment `group` to the totals.
<%def name="fold()">\
% for v in range(t.vectors if t.group else 0):
    const ${t.result} scale${v} = ${t.result.convert(rhs.scale(t, t.col(v), "group"), f32)};
% endfor
% for i, (r, v) in enumerate(t.cells):
    % if t.dot.is_integer and t.group:
    total[${i}] += ${_rescaled(f"runs{r}_{v}" if t.has_runs else _exact(r, v), f"row + {r}", "group", f"scale{v}")};
    % elif t.dot.is_integer:
    total[${i}] += ${_exact(r, v)};
    % else:
    total[${i}] += sum${r}_${v}${f" * scale{v}" if t.group else ""};
    % endif
% endfor
</%def>

## Finishes one total, which is at (row, col), and stores it. `count` is as in FusionCode.statements.
<%def name="finish(total, count, row, col)">\
% if t.group or not t.is_scaled:
    const ${t.result} y = ${total};
% elif t.dot.is_integer:
    const ${t.result} y = ${_rescaled(total, row, "0", t.result.convert(rhs.scale(t, col, "0"), f32))};
% else:
    const ${t.result} y = ${total} * ${t.result.convert(rhs.scale(t, col, "0"), f32)};
% endif
    ${epilogue.statements(t.width, "col", count, {"y": "y"}, row=row, col=col)}\
</%def>

## Finishes the totals that lie inside the output, A GPU must unroll this, to keep them in registers.
<%def name="finish_all(unrolled=False)">\
% if not unrolled:
    if (row + ${t.rows} <= M && col + ${t.cols} <= N) {
        #pragma nounroll
        for (int r = 0; r < ${t.rows}; r++) {
    % for v in range(t.vectors):
            {
                ${finish(f"total[r * {t.vectors} + {v}]", None, "row + r", t.col(v))}
            }
    % endfor
        }
    } else {
        ${_finish_each("nounroll")}
    }\
% else:
    ${_finish_each("unroll")}\
% endif
</%def>

## Adds up the totals of the work-items that share a tile, each of which has its `split`, and finishes them.
<%def name="share_and_finish(splits, columns, column)">\
    local ${t.total} shares[${t.size}][${splits}][${columns}];
% for i in range(t.size):
    shares[${i}][split][${column}] = total[${i}];
% endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = split; i < ${t.size}; i += ${splits}) {
        const int out_row = row + i / ${t.vectors}, out_col = col + i % ${t.vectors} * ${t.width};
        if (out_row < M && out_col < N) {
            ${t.total} whole = shares[i][0][${column}];
            for (int other = 1; other < ${splits}; other++) whole += shares[i][other][${column}];
            ${finish("whole", "N - out_col", "out_row", "out_col")}
        }
    }\
</%def>

<%def name="_finish_each(pragma)">\
    #pragma ${pragma}
    for (int i = 0; i < ${t.size}; i++) {
        const int out_row = row + i / ${t.vectors}, out_col = col + i % ${t.vectors} * ${t.vector_step};
        if (out_row < M && out_col < N) {
            ${finish("total[i]", "N - out_col", "out_row", "out_col")}
        }
    }\
</%def>

<%def name="_exact(r, v)" filter="trim" buffered="True">
${t.exact.convert(dot.as_integer(f"sum{r}_{v}"), i32)}
</%def>

<%def name="_rescaled(exact, row, group, scale)" filter="trim" buffered="True">
% if t.dot.takes_codes:
convert_${t.result}(${exact} - ${lhs.excess(row, group)}) * (${scale} * ${lhs.scale(row, group)})
% else:
convert_${t.result}(${exact}) * (${scale} * ${lhs.scale(row, group)})
% endif
</%def>
