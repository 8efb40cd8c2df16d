## What the loaders of packed weights share. A strip past the edge stands for the last one.
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="functions()"></%def>

<%def name="locate(tile)">\
% for v in range(0, tile.vectors, w.panels.strip // w.panels.lanes):
    % if tile.cols % w.panels.panel:
    global const ${w.panels.stored.stored} *strip${v} = ${panels.column(w.panels, column(tile.col(v), tile.width * w.panels.strip // w.panels.lanes))};
    % elif v * tile.width % w.panels.panel:
    global const ${w.panels.stored.stored} *strip${v} = strip${v - w.panels.strip // w.panels.lanes} + ${tile.width};
    % else:
    global const ${w.panels.stored.stored} *strip${v} = ${panels.column(w.panels, column(tile.col(v), w.panels.panel))};
    % endif
% endfor
</%def>

<%def name="scale(tile, col, group)" filter="trim" buffered="True">
${w.panels.scale_type.vector(tile.width).load(panels.scale(w.panels, column(col, tile.width), group))}
</%def>

<%def name="column(col, span)" filter="trim" buffered="True">
(uint)(${"batch * w_columns + " * w.is_batched}min(${col}, w_columns - ${span}))
</%def>

## Where the quad at `k` starts in the strip of vector v.
<%def name="quad(v)" filter="trim" buffered="True">strip${v} + (long)k * ${w.panels.quad_step // 4}</%def>

## Asks for a share of the next tile's weights, so that all have been asked for when `k` reaches the end.
<%def name="prefetch(tile)">\
% for line in range(0, tile.cols * w.panels.format.bits // 2, 64):
    prefetch_i8x1((global const char *)strip0 + (long)(4 * w_quads + k) * ${tile.cols * w.panels.format.bits // 8} + ${line});
% endfor
</%def>
