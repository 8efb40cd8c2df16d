## Addresses in a packed weight `w` with the layout `p`, which clkern/formats/panels.py draws.
## Each repeats its `n`, so pass a name. The kernel takes `storage_params` of clkern/kernels/pack/storage.py.

## A pointer to the first quad of a column. For int4, the word also holds a partner column.
<%def name="column(p, n, qualifier='const ')" filter="trim" buffered="True">
(global ${qualifier}${p.stored.stored} *)w + ${times(_panel(p, n), "w_quads", p.quad_step)} + \
% if p.strip == p.lanes:
${modulo(n, p.panel)}
% elif p.strip == p.panel:
${modulo(n, p.lanes)}
% else:
${modulo(n, p.panel)} / ${p.strip} * ${p.lanes} + ${modulo(n, p.lanes)}
% endif
</%def>

<%def name="scale(p, n, group, qualifier='const ')" filter="trim" buffered="True">
(global ${qualifier}${p.scale_type.stored} *)(w + w_scales_at) + \
${times(plus(f"{_panel(p, n)} * w_groups", group), p.panel)} + ${modulo(n, p.panel)}
</%def>

<%def name="_panel(p, n)" buffered="True">(long)${grouped(over(n, p.panel))}</%def>

## Functions that read along a row of the weight, across the layout's grain. `k` is a multiple of four.
<%def name="row_readers(p)">
% if p.format.is_quantized:
INLINE uint4 weight_codes(global const uint *w, int w_quads, int n, int k) {
    global const uint *column = ${column(p, "n")};
    const uint word = column[(long)(k / 4) * ${p.quad_step}];
    % if p.strip > p.lanes:
    return (uint4)(word >> 4 * (n / ${p.lanes} % 2)) >> (uint4)(0, 8, 16, 24) & 15;
    % else:
    return (uint4)(word) >> (uint4)(0, 8, 16, 24) & 255;
    % endif
}

INLINE float4 weight_quad(global const uint *w, int w_quads, int w_groups, long w_scales_at, int n, int k) {
    const uint4 codes = weight_codes(w, w_quads, n, k);
    const float scale = ${p.scale_type.vector(1).load(scale(p, "n", p.depth.group_of("k")))};
    % if p.format.is_integer:
    return convert_float4(as_int4(codes) - ${p.format.offset}) * scale;
    % else:
    return decode_${p.format.element.tag}x4(codes) * scale;
    % endif
}
% else:
INLINE ${p.stored.vector(4)} weight_quad(global const uint *w, int w_quads, int n, int k) {
    return gather_${p.stored.tag}x4(${column(p, "n")} + (long)k * ${p.panel}, ${p.panel}, 4);
}
% endif
% if p.depth.pads_groups:

// Where an element lies once each group is padded to whole quads.
INLINE int weight_position(int w_quads, int element) {
    return min(${p.depth.position("element")}, 4 * w_quads - 1);
}

INLINE float weight_element(global const uint *w, int w_quads, int w_groups, long w_scales_at, int n, int element) {
    const int k = weight_position(w_quads, element);
    return lane_at_f32x4(${_read(p, "weight_quad", "n", "k & ~3")}, k & 3);
}
% endif
</%def>

## The dequantized elements `first` to `first + 3` of row `n`. Those past the row are unspecified.
<%def name="row_quad(p, n, first)" filter="trim" buffered="True">
% if p.depth.pads_groups:
${f32.vector(4).join(_read(p, "weight_element", n, plus(first, lane)) for lane in range(4))}
% else:
${_read(p, "weight_quad", n, f"min({first}, 4 * w_quads - 4)")}
% endif
</%def>

<%def name="_read(p, function, n, k)" filter="trim" buffered="True">
% if p.format.is_quantized:
${function}(w, w_quads, w_groups, w_scales_at, ${n}, ${k})
% else:
${function}(w, w_quads, ${n}, ${k})
% endif
</%def>
