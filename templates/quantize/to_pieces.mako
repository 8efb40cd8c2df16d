## Sends the results of rows.mako to the workspace that gemm/lhs/quantized.mako reads.

<%def name="write_codes()">\
    global ${dot.piece.c} *pieces = x_pieces + row * x_row_step + (group * padded_group + i) / 4 * ${dot.pieces};
% if not dot.is_integer:
    const ${v} values = ${f"decode_{v.of(to).tag}(as_{v.unsigned}(codes))" if to.is_float else f"convert_{v}(codes)"};
    ${v.vstore(v.of(dot.piece).convert("values * scale", f32), "pieces")};
% elif dot.pieces == 4:
    ${v.vstore(f"convert_{v}(codes)", "pieces")};
% elif dot.pieces == 2:
    ${v.vstore(f"convert_short{v.width}(codes).s" + "".join(f"{quad + j:x}" for quad in range(0, v.width, 4) for j in (0, 2, 1, 3)), "(global short *)pieces")};
% else:
    ${v.vstore(f"convert_char{v.width}(codes)", "(global char *)pieces")};
% endif
% if needs_sum:
    sum += lane_total_${v.mask.tag}(codes);\
% endif
</%def>

<%def name="write_scale()">\
% if dot.is_integer:
    x_scales[row * x_groups + group] = scale;
% endif
% if needs_sum:
    x_excess[row * x_groups + group] = ${offset} * sum;\
% endif
</%def>
