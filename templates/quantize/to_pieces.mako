## Sends a group's results to row `place` of the arrays that gemm/lhs/quantized.mako reads.

<%def name="write_codes()">\
    ${space} ${t.dot.piece.c} *pieces = x_pieces + ${place} * x_row_step + (group * padded_group + i) / 4 * ${t.dot.pieces};
% if not t.dot.is_integer:
    const ${v} values = ${f"decode_{v.of(to).tag}(as_{v.unsigned}(codes))" if to.is_float else f"convert_{v}(codes)"};
    ${v.of(t.dot.piece).vstore(v.of(t.dot.piece).convert("values * scale", f32), "pieces")};
% elif t.dot.pieces == 4:
    ${v.vstore(f"convert_{v}(codes)", "pieces")};
% elif t.dot.pieces == 2:
    ${v.of(i16).vstore(f"convert_short{v.width}(codes).s" + "".join(f"{quad + j:x}" for quad in range(0, v.width, 4) for j in (0, 2, 1, 3)), f"({space} short *)pieces")};
% else:
    ${v.of(i8).vstore(f"convert_char{v.width}(codes)", f"({space} char *)pieces")};
% endif
% if needs_sum:
    sum += lane_sum_${v.mask.tag}(codes);\
% endif
</%def>

<%def name="write_scale()">\
% if t.dot.is_integer:
    x_scales[group * x_group_step + ${place}] = scale;
% endif
% if needs_sum:
    x_excess[group * x_group_step + ${place}] = ${offset} * sum;\
% endif
</%def>
