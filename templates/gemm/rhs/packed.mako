## What the loaders of packed weights share. A strip past the edge stands for the last one.
<%page args="w"/>
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="functions(tile)">
% if w.panels.format.is_quantized:
// The scales of ${tile.width} columns from `col` on. Those past the edge stand for the last ones.
INLINE ${f32.vector(tile.width)} weight_scales(
    global const uint *w, int w_columns, int w_groups, long w_scales_at, int col, int group) {
    const uint n = min(col, w_columns - ${tile.width});
    return ${w.panels.scale_type.vector(tile.width).load(panels.scale(w.panels, "n", "group"))};
}
% endif
</%def>

<%def name="locate(tile)">\
% for v in range(0, tile.vectors, w.strip_vectors):
    % if tile.cols % w.panels.panel:
    ${_locate_strip(tile, v, tile.width * w.strip_vectors)}\
    % elif v * tile.width % w.panels.panel:
    global const ${w.panels.stored.stored} *strip${v} = strip${v - w.strip_vectors} + ${tile.width};
    % else:
    ${_locate_strip(tile, v, w.panels.panel)}\
    % endif
% endfor
</%def>

<%def name="scale(tile, col, group)" filter="trim" buffered="True">
weight_scales(w, w_columns, w_groups, w_scales_at, ${col}, ${group})
</%def>

## The weight's column for `col`, moved back until `span` columns from it on exist.
<%def name="column(col, span)" filter="trim" buffered="True">
${plus("batch * w_columns" if w.is_batched else 0, f"min({col}, w_columns - {span})")}
</%def>

## Where the quad at `k` starts in the strip of vector v.
<%def name="quad(v)" filter="trim" buffered="True">strip${v} + ${times("(long)k", w.panels.quad_step // 4)}</%def>

## Asks for a share of the next tile's weights, so that all have been asked for when `k` reaches the end.
<%def name="prefetch(tile)">\
    global const char *ahead = (global const char *)strip0 + \
${times("(long)(4 * w_quads + k)", tile.cols * w.panels.format.bits // 8)};
% for line in range(0, tile.cols * w.panels.format.bits // 2, 64):
    prefetch_i8x1(${plus("ahead", line)});
% endfor
</%def>

<%def name="_locate_strip(tile, v, span)">\
    const uint n${v} = ${column(tile.col(v), span)};
    global const ${w.panels.stored.stored} *strip${v} = ${panels.column(w.panels, f"n{v}")};
</%def>
