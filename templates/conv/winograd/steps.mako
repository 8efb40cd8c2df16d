## What both Winograd kernels do. `s` is the config, `p` the filter's panels, and a panel is `vectors` of `v`.
<%page args="s, p, v, vectors, axes, x, epilogue"/>
<%namespace name="window" file="/conv/window.mako"/>

## Declares this work-item's group, and its even share of the patches and of the columns.
<%def name="own_block()">\
    const size_t block = get_global_id(0), across = block % blocks_across, down = block / blocks_across % blocks_down;
    const int batch = block / blocks_across / blocks_down;
    const int first_patch = ${times("down * tiles_down / blocks_down", s.rows)};
    const int last_patch = ${times("(down + 1) * tiles_down / blocks_down", s.rows)};
    const int first_col = across * tiles_across / blocks_across * ${p.panel};
    const int last_col = (across + 1) * tiles_across / blocks_across * ${p.panel};
</%def>

<%def name="declare_sums()">\
% for r in range(s.rows):
    ${v} ${", ".join(f"sum{r}_{n} = 0" for n in range(vectors))};
% endfor
</%def>

## Stores the register tile at `total`, added to what the earlier blocks of K left there.
<%def name="keep_sums(is_deep)">\
% if is_deep:
    if (begin > 0) {
    % for r in range(s.rows):
        ${" ".join(f"sum{r}_{n} += total[{r * vectors + n}];" for n in range(vectors))}
    % endfor
    }
% endif
% for r in range(s.rows):
    ${" ".join(f"total[{r * vectors + n}] = sum{r}_{n};" for n in range(vectors))}
% endfor
</%def>

## The transforms spread an infinity or a NaN over a whole patch, so its outputs are then summed again directly.
## Declares `sum`, for the window that lies `moved` cells along some axes from (in_h, in_w).
<%def name="direct_sum(filter, **moved)">\
    ${v} sum = 0;
    global const ${p.stored.stored} *weight = ${filter};
    #pragma nounroll
    for (int tap = 0; tap < ${times(*(axis.taps for axis in axes))}; tap++) {
        ${window.tap_cells(axes, "tap")}\
% for axis in axes:
        const int cell_${axis.name} = ${plus(f"in_{axis.name}", f"tap_{axis.name}", moved.get(axis.name, 0))};
% endfor
        const bool is_inside = ${" && ".join(window.is_inside(axis, f"cell_{axis.name}") for axis in axes)};
        #pragma nounroll
        for (int channel = 0; channel < channels; channel++, weight += ${p.panel}) {
            const float value = is_inside ? ${x.read(1, "channel", **{a.name: f"cell_{a.name}" for a in axes})} : 0;
            sum += value * ${p.stored.vector(v.width).load("weight")};
        }
    }
</%def>

## With channels first, `count` vectors of neighbouring `outputs` are transposed: a channel's `cells` are one store.
<%def name="finish_transposed(outputs, count, **coordinates)">\
    const ${v} *from = ${outputs};
    ${v} square[${v.width}] = {${", ".join(f"from[{i}]" if i < count else "0" for i in range(v.width))}};
    transpose_block_${v.tag}(square);
    #pragma nounroll
    for (int lane = 0; lane < min(${v.width}, N - col); lane++) {
        const ${v.scalar.vector(count)} y = square[lane].s${"0123456789abcdef"[:count]};
        ${epilogue.statements(count, "w", "cells", {"y": "y"}, col="col + lane", **coordinates)}
        ${epilogue.prefetch(col="col + lane", **coordinates)}
    }
</%def>
