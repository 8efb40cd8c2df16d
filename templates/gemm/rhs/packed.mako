## What the loaders of packed weights share. A strip past the edge stands for the last one.
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="functions()"></%def>

<%def name="locate(t)">\
% for v in range(0, t.vectors, b.panels.strip // b.panels.lanes):
    % if t.cols % b.panels.panel:
    global const ${b.panels.stored.stored} *strip${v} = ${panels.column(b.panels, column(t.col(v), t.width * b.panels.strip // b.panels.lanes))};
    % elif v * t.width % b.panels.panel:
    global const ${b.panels.stored.stored} *strip${v} = strip${v - b.panels.strip // b.panels.lanes} + ${t.width};
    % else:
    global const ${b.panels.stored.stored} *strip${v} = ${panels.column(b.panels, column(t.col(v), b.panels.panel))};
    % endif
% endfor
</%def>

<%def name="scale(t, col, group)" filter="trim" buffered="True">
${b.panels.scale_type.vector(t.width).load(panels.scale(b.panels, column(col, t.width), group))}
</%def>

<%def name="column(col, span)" filter="trim" buffered="True">
(uint)(${"batch * w_columns + " * b.is_batched}min(${col}, w_columns - ${span}))
</%def>

## Where the quad at `k` starts in the strip of vector v.
<%def name="quad(v)" filter="trim" buffered="True">strip${v} + (long)k * ${b.panels.quad_step // 4}</%def>

## Asks for a share of the next tile's weights, so that all have been asked for when `k` reaches the end.
<%def name="prefetch(t)">\
% for line in range(0, t.cols * b.panels.format.bits // 2, 64):
    prefetch_i8x1((global const char *)strip0 + (long)(4 * w_quads + k) * ${t.cols * b.panels.format.bits // 8} + ${line});
% endfor
</%def>
