## How every schedule sums the `tile` of one work-item, whose corner is (row, col).
##
##     sum<r>_<v>    products of one segment of K, in registers
##     row_sum<r>    the row's own sum over that segment, where the weights have minimums
##     total[]       the segments so far, scaled
<%page args="tile, lhs_file, rhs_file"/>
<%namespace name="lhs" file="${context['lhs_file']}"/>
<%namespace name="rhs" file="${context['rhs_file']}"/>
<%namespace name="dot" file="${context['tile'].dot.template}"/>

<%def name="extensions()">\
% if tile.dot.sum.c == "half":
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
% endif
</%def>

<%def name="declare_totals()">${tile.total} total[${tile.size}] = {${", ".join(["0"] * tile.size)}};</%def>

<%def name="declare(name='sum', type=None)">\
% for r in range(tile.rows):
    ${type or tile.sum} ${", ".join(f"{name}{r}_{v} = {_start(r)}" for v in range(tile.vectors))};
% endfor
% if tile.sums_rows:
    ${tile.sum} ${", ".join(f"row_sum{r} = 0" for r in range(tile.rows))};
% endif
</%def>

<%def name="_start(r)" filter="trim" buffered="True">
${lhs.compensation(plus("row", r), "group") if tile.compensates_first else 0}
</%def>

## Piece j of vector v, from what rhs.fetch has loaded.
<%def name="unpacked(tile, v, j)" filter="trim" buffered="True">${dot.piece(rhs, tile, v, j)}</%def>

## What `dequantized` needs of the segment `group`, for the vectors of a tile.
<%def name="declare_scales(tile, group)">\
% for v in range(tile.vectors):
    const ${tile.result} scale${v} = ${_scale(tile, tile.col(v), group)};
    % if tile.has_minimum:
    const ${tile.result} minimum${v} = ${_minimum(tile, tile.col(v), group)};
    % endif
% endfor
</%def>

## The weights themselves, from what rhs.fetch has loaded.
<%def name="dequantized(tile, v, j)" filter="trim" buffered="True">
${plus(f"{rhs.value(tile, v, j)} * scale{v}", f"minimum{v}" if tile.has_minimum else 0)}
</%def>

## One quad of K, or its first few `pieces`. `left(tile, r, j)` gives a scalar piece, and `right(tile, v, j)` a vector.
<%def name="multiply(left, right, pieces=None)">\
% for j in range(pieces or tile.dot.pieces):
    % for v in range(tile.vectors):
    const ${tile.piece} b${j}_${v} = ${right(tile, v, j)};
    % endfor
    % for r in range(tile.rows):
    const ${tile.piece} a${j}_${r} = ${left(tile, r, j)};
        % if tile.sums_rows:
    row_sum${r} += a${j}_${r};
        % endif
        % for v in range(tile.vectors):
    ${dot.accumulate(f"sum{r}_{v}", f"a{j}_{r}", f"b{j}_{v}")}
        % endfor
    % endfor
% endfor
</%def>

## Adds K from `begin` to `end` to the totals. The body multiplies the quad at `k`, or with a `step` of 1 one float.
## `first` is statements for the start of each segment.
<%def name="segments(begin, end, step=4, first='')">\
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
% if tile.unrolls_groups:
        k = group * ${tile.group};  // tells the compiler where each quad lies in its bundle
% endif
${first}\
% if tile.has_runs:
        ${declare("runs", tile.exact)}\
    % if tile.unrolls_groups:
        #pragma unroll
        for (int run = 0; run < ${tile.group // tile.dot.run}; run++) {
            ${declare()}\
            ${_each_quad(tile.dot.run)} {
    % else:
        while (k < stop) {
            ${declare()}\
            for (const int run_stop = min(stop, k + ${tile.dot.run}); k < run_stop; k += ${tile.dot.depth}) {
    % endif
                ${caller.body()}\
            }
    % for r, v in tile.cells:
            runs${r}_${v} += ${_exact(r, v)};
    % endfor
        }
% else:
        ${declare()}\
    % if tile.group and tile.has_whole_groups:
        ${_each_quad(tile.group)} {
    % else:
        for (; k < stop; k += ${step}) {
    % endif
            ${caller.body()}\
        }
% endif
        ${fold()}\
    }\
</%def>

<%def name="_each_quad(length)" filter="trim" buffered="True">
% if tile.unrolls_groups:
#pragma unroll
% endif
for (int quad = 0; quad < ${length // tile.dot.depth}; quad++, k += ${tile.dot.depth})
</%def>

## Moves the sums of the segment `group` to the totals.
<%def name="fold()">\
% if tile.is_scaled and not tile.is_scaled_last:
    ${declare_scales(tile, "group" if tile.group else "0")}\
% endif
% for i, (r, v) in enumerate(tile.cells):
    % if tile.dot.is_integer and tile.group:
    total[${i}] += ${_rescaled(_of_group(r, v), plus("row", r), "group", f"scale{v}")};
        % if tile.has_minimum:
    total[${i}] += minimum${v} * ${lhs.sum(plus("row", r), "group")};
        % endif
    % elif tile.dot.is_integer:
    total[${i}] += ${_exact(r, v)};
    % elif tile.sums_rows:
    total[${i}] += sum${r}_${v} * scale${v} + row_sum${r} * minimum${v};
    % elif tile.group:
    total[${i}] += sum${r}_${v} * scale${v};
    % else:
    total[${i}] ${"=" if tile.is_one_segment else "+="} ${tile.result.convert(f"sum{r}_{v}", tile.dot.sum)};
    % endif
% endfor
</%def>

## Folds the sums, and starts them again.
<%def name="restart()">\
    ${fold()}\
    ${" = ".join(f"sum{r}_{v}" for r, v in tile.cells)} = 0;
</%def>

## The output at (row, col), from its `total` over all of K: applies the scales that are still missing.
<%def name="product(total, row, col)" filter="trim" buffered="True">
% if not tile.is_scaled_last:
${total}
% elif tile.has_minimum:
${_rescaled(total, row, "0", _scale(tile, col, "0"))} + ${_minimum(tile, col, "0")} * ${lhs.sum(row, "0")}
% elif tile.dot.is_integer:
${_rescaled(total, row, "0", _scale(tile, col, "0"))}
% else:
${total} * ${_scale(tile, col, "0")}
% endif
</%def>

<%def name="_scale(tile, col, group)" filter="trim" buffered="True">
${tile.result.convert(rhs.scale(tile, col, group), f32)}
</%def>

<%def name="_minimum(tile, col, group)" filter="trim" buffered="True">
${tile.result.convert(rhs.minimum(tile, col, group), f32)}
</%def>

<%def name="_exact(r, v)" filter="trim" buffered="True">
${tile.exact.convert(dot.of_row(r, v) if tile.dot.takes_pairs else dot.as_integer(f"sum{r}_{v}"), i32)}
</%def>

<%def name="_of_group(r, v)" buffered="True">${f"runs{r}_{v}" if tile.has_runs else _exact(r, v)}</%def>

<%def name="_rescaled(exact, row, group, scale)" filter="trim" buffered="True">
% if tile.needs_compensation and not tile.compensates_first:
convert_${tile.result}(${exact} - ${lhs.compensation(row, group)}) * (${scale} * ${lhs.scale(row, group)})
% else:
convert_${tile.result}(${exact}) * (${scale} * ${lhs.scale(row, group)})
% endif
</%def>
