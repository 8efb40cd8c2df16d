## What the loaders of packed weights share. A strip past the edge is clamped to the last one.
<%page args="w"/>
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="functions(tile)">
% if w.panels.format.is_quantized:
// The scales of ${tile.width} columns from `col` on. Those past the edge stand for the last ones.
<%self:of_group name="weight_scales" width="${tile.width}">\
    return ${panels.scales(w.panels, tile.width, "n", "group")};\
</%self:of_group>
% endif
% if w.panels.format.has_minimum:

// What their weights have beyond scale * (code - ${w.panels.format.offset}).
<%self:of_group name="weight_minimums" width="${tile.width}">\
    const ${f32.vector(tile.width)} scales = ${panels.scales(w.panels, tile.width, "n", "group")};
    % if w.panels.format.has_zeros:
    const ${i32.vector(tile.width)} zeros = ${panels.zeros(w.panels, tile.width, "n", "group")};
    return scales * convert_${f32.vector(tile.width)}(${w.panels.format.offset} - zeros);\
    % else:
    const ${f32.vector(tile.width)} minimums = ${panels.minimums(w.panels, tile.width, "n", "group")};
    return scales * ${w.panels.format.offset} + minimums;\
    % endif
</%self:of_group>
% endif
</%def>

<%def name="of_group(name, width)">\
INLINE ${f32.vector(width)} ${name}(
    global const uint *w, int w_columns, int w_groups, long w_scales_at, int col, int group) {
    const uint n = min(col, w_columns - ${width});
    ${caller.body()}
}\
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

<%def name="minimum(tile, col, group)" filter="trim" buffered="True">
weight_minimums(w, w_columns, w_groups, w_scales_at, ${col}, ${group})
</%def>

## The weight's column for `col`, moved back until `span` columns from it on exist.
<%def name="column(col, span)" filter="trim" buffered="True">
${plus("batch * w_columns" if w.is_batched else 0, f"min({col}, w_columns - {span})")}
</%def>

## Where the quad at `k` starts in the strip of vector v.
<%def name="quad(v)" filter="trim" buffered="True">strip${v} + ${panels.quad(w.panels, "k")}</%def>

## The hardware's own prefetcher starts anew with each page and each panel, so it misses much of a short panel.
## A short group is asked for all at once, which keeps the arithmetic on addresses out of the hot loop.
<%def name="prefetch_group(tile)">\
% if tile.group:
    % for panel in range(tile.cols // w.panels.panel or 1):
    const uint coming${panel} = col + ${max(tile.cols, w.panels.panel) + panel * w.panels.panel};
        % for plane in w.panels.format.planes:
    prefetch_${w.panels.type_of(plane).tag}x1(${panels.entry(w.panels, plane, f"coming{panel}", "group")});
        % endfor
    % endfor
% endif
% if w.has_short_groups:
    ${_prefetch(tile, tile.group // w.panels.bundle)}\
% endif
</%def>

<%def name="prefetch(tile)">\
% if w.panels.bundle > 4 and not w.has_short_groups:
    if (k % ${w.panels.bundle} == 0) {
        ${_prefetch(tile, 1)}\
    }
% elif not w.has_short_groups:
    ${_prefetch(tile, 1)}\
% endif
</%def>

## Past the end of the tile's panels, it asks for the start of the next tile's.
<%def name="_prefetch(tile, bundles)">\
    const int reach = min(4 * w_quads, ${w.prefetch_distance});
    const long ahead = k + reach + \
(k + reach < 4 * w_quads ? 0 : ${times(4 * ((tile.cols - 1) // w.panels.panel), "w_quads")});
% for v in range(0, tile.vectors, w.panels.panel // tile.width):
    global const ${w.panels.stored.stored} *ahead${v} = strip${v} + ${panels.bundle(w.panels, "ahead")};
    % for line in range(0, bundles * w.panels.bundle_step, 64 // w.panels.stored.size):
    prefetch_${w.panels.stored.tag}x1(${plus(f"ahead{v}", line)});
    % endfor
% endfor
</%def>

<%def name="_locate_strip(tile, v, span)">\
    const uint n${v} = ${column(tile.col(v), span)};
    global const ${w.panels.stored.stored} *strip${v} = ${panels.column(w.panels, f"n{v}")};
</%def>
