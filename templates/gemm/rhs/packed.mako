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

## Asks for what the tile's `abreast` panels will read `reach` values of k later, here or in the next tile.
## The hardware's own prefetcher starts anew with each page and each panel, which is much of a short one.
<%def name="prefetch(tile, abreast, reach)">\
    const int reach = min(4 * w_quads, ${reach});
    const long ahead = k + reach + (k + reach < 4 * w_quads ? 0 : ${times(4 * (abreast - 1), "w_quads")});
% for v in range(0, tile.vectors, w.panels.panel // tile.width):
    % for line in range(0, w.panels.quad_step, 64 // w.panels.stored.size):
    prefetch_${w.panels.stored.tag}x1(${plus(f"strip{v}", times("ahead", w.panels.quad_step // 4), line)});
    % endfor
% endfor
% if tile.group:
    if (k % ${tile.group} == 0) {
    % for panel in range(abreast):
        const uint coming${panel} = col + ${(abreast + panel) * w.panels.panel};
        prefetch_${w.panels.scale_type.tag}x1(${panels.scale(w.panels, f"coming{panel}", "group")});
    % endfor
    }
% endif
</%def>

<%def name="_locate_strip(tile, v, span)">\
    const uint n${v} = ${column(tile.col(v), span)};
    global const ${w.panels.stored.stored} *strip${v} = ${panels.column(w.panels, f"n{v}")};
</%def>
