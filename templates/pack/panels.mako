## Addresses in a packed weight `w` with the layout `p`, which clkern/formats/panels.py draws.
## Each repeats its `n`, so pass a name. The kernel takes `storage_params` of clkern/kernels/pack/storage.py.
<%namespace name="tables" file="tables.mako"/>

## A pointer to the first quad of a column. With 4-bit planes, the word also holds a partner column.
<%def name="column(p, n, qualifier='const ')" filter="trim" buffered="True">
(global ${qualifier}${p.stored.stored} *)w + ${times(_panel(p, n), over("w_quads", p.bundle // 4), p.bundle_step)} + \
% if p.strip == p.lanes:
${modulo(n, p.panel)}
% elif p.strip == p.panel:
${modulo(n, p.lanes)}
% else:
${modulo(n, p.panel)} / ${p.strip} * ${p.lanes} + ${modulo(n, p.lanes)}
% endif
</%def>

## How far the bundle at `k` lies from the first. `k` is a multiple of four.
<%def name="bundle(p, k)" filter="trim" buffered="True">
% if p.bundle > 4:
(long)((uint)${grouped(k)} / ${p.bundle}) * ${p.bundle_step}
% else:
${times(f"(long){grouped(k)}", p.quad_step // 4)}
% endif
</%def>

<%def name="quad(p, k)" filter="trim" buffered="True">
${plus(bundle(p, k), times(over(_quad_of_bundle(p, k), p.quads_per_word), p.quad_step))}
</%def>

<%def name="high_words(p, k)" buffered="True">${plus(bundle(p, k), p.bundle_step - p.quad_step)}</%def>

## Where the high bits of the quad at `k` start in their bytes. `half` is 1 for a code in a high nibble, else 0.
<%def name="high_shift(p, k, half)" filter="trim" buffered="True">
${grouped(times(plus(times(_quad_of_bundle(p, k), 2), half), p.format.high_bits))}
</%def>

## Likewise for low bits that are two.
<%def name="low_shift(p, k, half)" filter="trim" buffered="True">
${grouped(times(plus(f"(uint){grouped(k)} / 4 % 2 * 2", half), 2))}
</%def>

## The codes of 2 or 3 bits of the quad at `k`, one in each byte, from the words that hold their bits.
<%def name="narrow_codes(p, low, high, k, half)" filter="trim" buffered="True">
(${low} >> ${low_shift(p, k, half)} & 0x03030303)\
% if p.format.high_bits:
 | (${high} >> ${high_shift(p, k, half)} & ${high_mask(p)}) << 2
% endif
</%def>

<%def name="_quad_of_bundle(p, k)" buffered="True">${modulo(f"(uint){grouped(k)} / 4", p.bundle // 4)}</%def>

## A pointer to the number of a plane, as the C type `stored` if that is given.
<%def name="entry(p, plane, n, group, qualifier='const ', stored=None)" filter="trim" buffered="True">
(global ${qualifier}${stored or p.type_of(plane).stored} *)\
% if len(p.format.planes) == 1:
(w + w_scales_at) + ${times(plus(f"{_panel(p, n)} * w_groups", group), p.panel)} + ${modulo(n, p.panel)}
% else:
(w + w_scales_at + ${plus(times(_record(p, n, group), p.record_bytes() // 4), p.record_bytes(plane) // 4)}) + \
${plus(times(modulo(over(_unsigned(group), plane.groups), p.record // plane.groups), p.panel), modulo(n, p.panel))}
% endif
</%def>

<%def name="_record(p, n, group)" filter="trim" buffered="True">
${plus(times(_panel(p, n), over("w_groups", p.record)), over(_unsigned(group), p.record))}
</%def>

<%def name="_unsigned(group)" buffered="True">${group if group == "0" else f"(uint){grouped(group)}"}</%def>

## The scales, the stored minimums and the zeros of `width` columns from `n` on.
<%def name="scales(p, width, n, group)" buffered="True">${_product(p, p.format.scales, width, n, group)}</%def>

<%def name="minimums(p, width, n, group)" filter="trim" buffered="True">
${"-" if p.format.minimum_sign < 0 else ""}${_product(p, p.format.minimums, width, n, group)}
</%def>

## The high nibble of a row's last zero keeps the spare nibble of the layout that it came from.
<%def name="zeros(p, width, n, group)" filter="trim" buffered="True">
(${_number(p, p.format.planes[-1], i32.vector(width), n, group)} & 15)
</%def>

<%def name="_product(p, planes, width, n, group)" filter="trim" buffered="True">
${" * ".join(_number(p, plane, f32.vector(width), n, group) for plane in planes)}
</%def>

<%def name="_number(p, plane, v, n, group)" filter="trim" buffered="True">
% if plane.is_exponent:
from_exponent_${v.tag}(${_stored(p, plane, v.mask, n, group)})
% elif plane.nibble is not None:
convert_${v}(${_stored(p, plane, v.mask, n, group)} ${">> 4" if plane.nibble else "& 15"})
% else:
${_stored(p, plane, v, n, group)}
% endif
</%def>

<%def name="_stored(p, plane, v, n, group)" filter="trim" buffered="True">
${v.convert(p.type_of(plane).vector(v.width).load(entry(p, plane, n, group)), p.type_of(plane))}
</%def>

## With activation order: the element of a row that stands at `k`, and the k of an element. Both are -1 where the
## checkpoint's groups had the wrong sizes.
<%def name="order(k, qualifier='const ')" buffered="True">((global ${qualifier}int *)w + w_order_at)[${k}]</%def>

<%def name="place(element, qualifier='const ')" filter="trim" buffered="True">
((global ${qualifier}int *)w + w_places_at)[${element}]
</%def>

<%def name="_panel(p, n)" buffered="True">(long)${grouped(over(n, p.panel))}</%def>

## Functions that read along a row of the weight, across the layout's grain. `k` is a multiple of four.
<%def name="row_readers(p)">
% if p.format.is_quantized:
INLINE uint4 weight_codes(global const uint *w, int w_quads, int n, int k) {
    global const uint *column = ${column(p, "n")};
    const uint word = column[${quad(p, "k")}];
    % if p.strip == p.lanes:
    return (uint4)(word) >> (uint4)(0, 8, 16, 24) & 255;
    % elif p.format.low_bits == 2:
    const uint nibble = n / ${p.lanes} % 2;
    const uint codes = ${narrow_codes(p, "word", f"column[{high_words(p, 'k')}]", "k", "nibble")};
    return (uint4)(codes) >> (uint4)(0, 8, 16, 24) & 255;
    % elif p.format.high_bits:
    const uint nibble = n / ${p.lanes} % 2, high = column[${high_words(p, "k")}] >> ${high_shift(p, "k", "nibble")};
    const uint codes = (word >> 4 * nibble & 0x0f0f0f0f) | (high & ${high_mask(p)}) << 4;
    return (uint4)(codes) >> (uint4)(0, 8, 16, 24) & 255;
    % else:
    return (uint4)(word >> 4 * (n / ${p.lanes} % 2)) >> (uint4)(0, 8, 16, 24) & 15;
    % endif
}

INLINE float4 weight_quad(global const uint *w, int w_quads, int w_groups, long w_scales_at, int n, int k) {
    const uint4 codes = weight_codes(w, w_quads, n, k);
    const int group = ${p.depth.group_of("k")};
    const float scale = ${scales(p, 1, "n", "group")};
    % if p.format.values:
    ${tables.declare(p.format.values)}
    return ${tables.floats(4, "codes")} * scale;
    % elif not p.format.is_integer:
    return decode_${p.format.element.tag}x4(codes) * scale;
    % elif p.format.has_zeros:
    return convert_float4(as_int4(codes) - ${zeros(p, 1, "n", "group")}) * scale;
    % elif p.format.minimums:
    const float minimum = ${minimums(p, 1, "n", "group")};
    return convert_float4(as_int4(codes)) * scale + minimum;
    % else:
    return convert_float4(${plus("as_int4(codes)", -p.format.offset)}) * scale;
    % endif
}
% else:
INLINE ${p.stored.vector(4)} weight_quad(global const uint *w, int w_quads, int n, int k) {
    return gather_${p.stored.tag}x4(${column(p, "n")} + (long)k * ${p.panel}, ${p.panel}, 4);
}
% endif
% if p.moves_elements:

INLINE float weight_element(global const uint *w, int w_quads, int w_groups, long w_scales_at, int n, int k) {
    return k < 0 ? NAN : lane_at_f32x4(${_read(p, "weight_quad", "n", "k & ~3")}, k & 3);
}
% endif
</%def>

<%def name="high_mask(p)" buffered="True">${f"{((1 << p.format.high_bits) - 1) * 0x01010101:#010x}"}</%def>

## The k of an element, where the layout moves them. That of one past the row is some other's.
<%def name="position(p, element)" filter="trim" buffered="True">
% if p.is_shuffled:
${place(f"min((long){grouped(element)}, w_places_at - w_order_at - 1)")}
% else:
min(${p.depth.position(element)}, 4 * w_quads - 1)
% endif
</%def>

## The dequantized elements `first` to `first + 3` of row `n`. Those past the row are unspecified.
<%def name="row_quad(p, n, first)" filter="trim" buffered="True">
% if p.moves_elements:
${f32.vector(4).join(_read(p, "weight_element", n, position(p, plus(first, lane))) for lane in range(4))}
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
