## `latent` is seen along n and depth, `scales` along n and group. The lanes of `v` try as many `factors` at once.
<%page args="kernel, latent, scales, format, scale_type, group_size, factors, v"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="rules" file="/quantize/rules.mako"/>\
<%namespace name="rounding" file="rounding.mako"/>\
// Gives each group the scale with the least weighted error, among ${len(factors)} multiples of plain rounding's.
${kernel.signature} {
    ${kernel.pointers}

    const float factors[] = {
% for first in range(0, len(factors), 8):
        ${", ".join(map(f32.literal, factors[first : first + 8]))},
% endfor
    };
    <%stream:each_vector args="count">\
        const int n = row, group = col;
% if group_size:
        const int first = ${times("group", group_size)}, last = first + min(${group_size}, K - first);
% else:
        const int first = 0, last = K;
% endif
        int largest = 0;
        float extreme = 0;
        for (int k = first; k < last; k++) {
            const float w = ${weight()};
            extreme = magnitude_bits_f32x1(w) > largest ? w : extreme;
            largest = max(largest, magnitude_bits_f32x1(w));
        }
% if format.element:
        ${rules.scale(f32.vector(1), format.element, scale_type)}
% else:
        ${rules.four_bit_scale(format)}
        ${rules.check_scale(scale_type, "scale")}\
        const bool is_zero = largest == 0;
% endif

        // A key is an error's leading bits and then its factor's number, inverted so that the best is the largest.
        ${v.unsigned} keys = 0;
        for (int tried = 0; tried < ${len(factors)}; tried += ${v.width}) {
            const ${v} step = ${rounding.stored_scale(v, f"scale * {v.vload('factors + tried')}")};
            const ${v} inverse = 1 / step, ratio = step / scale;
            ${v} error = 0;
            for (int k = first; k < last; k++) {
                const ${v} quotient = ${weight()} * inverse;
                const ${v} miss = quotient - ${rounding.code(v, "quotient")};
                error += importance[k] * miss * miss;
            }
            // In steps of `scale`, so that no size of weight overflows. NaN counts as infinity.
            const ${v.unsigned} bits = min(as_${v.unsigned}(error * ratio * ratio), as_${v.unsigned}((${v})INFINITY));
            keys = max(keys, ~((bits & ~63U) | (tried + ${v.unsigned.lane_numbers})));
        }
        const int best = is_zero ? 0 : ~top_lane_${v.unsigned.tag}(keys) & 63;
        const float chosen = ${rounding.stored_scale(f32.vector(1), "scale * factors[best]")};
        ${scales.write("chosen", 1, "group")}\
    </%stream:each_vector>
}
<%def name="weight()" filter="trim" buffered="True">
${f32.vector(1).convert(latent.read(1, "depth", depth="k"), latent.type)}
</%def>\
