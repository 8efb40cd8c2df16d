## Sends a group's results to row `place` of the arrays that gemm/lhs/quantized.mako reads, which lie in `space`.
## `t` is the product's tile.
<%page args="t, v, to, space, place, needs_sum"/>

<%def name="write_codes()">\
    const long quad = (group * padded_group + i) / 4;
    ${space} ${t.dot.piece.c} *pieces = x_pieces + ${place} * x_row_step + ${times("quad", t.dot.pieces)};
% if not t.dot.is_integer:
    % if to.is_float:
    const ${v} rounded = decode_${v.of(to).tag}(as_${v.unsigned}(codes));
    % else:
    const ${v} rounded = convert_${v}(codes);
    % endif
    ${v.of(t.dot.piece).vstore(v.of(t.dot.piece).convert("rounded * scale", f32), "pieces")};
% elif t.dot.pieces == 4:
    ${v.vstore(f"convert_{v}(codes)", "pieces")};
% elif t.dot.pieces == 2:
    // One piece holds the even k of a quad, and the next the odd.
    const ${v.of(i16)} pairs = convert_${v.of(i16)}(codes).s${"021346578a9bcedf"[:v.width]};
    ${v.of(i16).vstore("pairs", f"({space} short *)pieces")};
% else:
    ${v.of(i8).vstore(f"convert_{v.of(i8)}(codes)", f"({space} char *)pieces")};
% endif
% if t.compensates_first:
    sum += lane_sum_${v.mask.tag}(codes << ${v.mask.join(["0", "0", "16", "16"] * (v.width // 4))});\
% elif needs_sum:
    sum += lane_sum_${v.mask.tag}(codes);\
% endif
</%def>

<%def name="write_scale()">\
% if t.dot.is_integer:
    x_scales[group * x_group_step + ${place}] = scale;
% endif
% if t.compensates_first:
    const int low = (short)sum, high = (sum - low) >> 16;
    x_compensation[group * x_group_step + ${place}] = as_int(convert_short2((int2)(low, high) * -${t.weights.offset}));
% endif
% if t.dot.is_integer and t.has_minimum:
    x_sums[group * x_group_step + ${place}] = scale * ${"(low + high)" if t.compensates_first else "sum"};
% endif
% if t.needs_compensation and not t.compensates_first:
    x_compensation[group * x_group_step + ${place}] = ${t.weights.offset} * sum;\
% endif
</%def>
