## Addresses in a packed weight `w` with the layout `p`, which clkern/formats/panels.py draws.

## A pointer to the first quad of a column. For int4, the word also holds a partner column.
<%def name="column(p, n, qualifier='const ')" filter="trim" buffered="True">
(global ${qualifier}${p.stored.stored} *)w + (long)((${n}) / ${p.panel}) * w_quads * ${p.quad_step} + \
% if p.format.name == "int4":
(${n}) % ${p.panel} / ${p.strip} * ${p.lanes} + (${n}) % ${p.lanes}
% else:
(${n}) % ${p.panel}
% endif
</%def>

<%def name="scale(p, n, group, qualifier='const ')" filter="trim" buffered="True">
(global ${qualifier}${p.scale_type.stored} *)(w + w_scales_at) + ((long)((${n}) / ${p.panel}) * w_groups + ${group}) * ${p.panel} + (${n}) % ${p.panel}
</%def>

## Functions that read along a row of the weight, across the layout's grain. `k` is a multiple of four.
<%def name="row_readers(p)">
% if p.format.is_quantized:
INLINE uint4 weight_codes(global const uint *w, int w_quads, int n, int k) {
    const uint word = (${column(p, "n")})[(long)(k / 4) * ${p.quad_step}];
    % if p.format.name == "int4":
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
</%def>

## The dequantized elements `first` to `first + 3` of row `n`. Those past the row are unspecified.
<%def name="row_quad(p, n, first)" filter="trim" buffered="True">
% if p.depth.pads_groups:
(float4)(
    % for lane in range(4):
    lane_at_f32x4(${_quad(p, n, f"({_position(p, first, lane)}) & ~3")}, (${_position(p, first, lane)}) & 3)${"," * (lane < 3)}
    % endfor
)
% else:
${_quad(p, n, f"min({first}, 4 * w_quads - 4)")}
% endif
</%def>

<%def name="_position(p, first, lane)" filter="trim" buffered="True">
min(${p.depth.position(f"{first} + {lane}")}, 4 * w_quads - 1)
</%def>

<%def name="_quad(p, n, k)" filter="trim" buffered="True">
weight_quad(w, w_quads, ${"w_groups, w_scales_at, " * p.format.is_quantized}${n}, ${k})
</%def>
