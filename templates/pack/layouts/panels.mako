## The library's own layout. Every layout has those of these defs that it needs:
##
##     words(name, n, k)                    declares `name`: the words of row n from k on, with zero codes as padding
##     write_strip(words, first, k, count)  writes the rows from `first` on, which it gets from `words`
##     find_scale(n, group)                 declares `scale`
##     write_scale(value, n, group)
##     transpose_strip(), find_extremes(group)   where a source is transposed, they come before `words` and `find_scale`
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="functions()">${panels.row_readers(p)}</%def>

<%def name="words(name, n, k)">\
% if p.depth.pads_groups:
    uchar4 ${name}_bytes;
    % for lane in range(4):
    const int ${name}_at${lane} = min(${p.depth.position(f"{k} + {lane}")}, 4 * w_quads - 1);
    ${name}_bytes.s${lane} = lane_at_u32x4(weight_codes(w, w_quads, ${n}, ${name}_at${lane} & ~3), ${name}_at${lane} & 3);
    % endfor
    const uint ${name} = as_uint(${name}_bytes);\
% else:
    const uint ${name} = ${n} < N ? as_uint(convert_uchar4(weight_codes(w, w_quads, ${n}, ${k}))) : ${zero_word};\
% endif
</%def>

<%def name="write_strip(words, first, k, count)">\
% if transposes:
    // Each step lands in another panel, so it asks for a later step's scales and words.
    const int later = ${first} + ${4 * strip};
    for (int n = 0; n < ${strip}; n += 16) prefetch_${p.scale_type.tag}x1(${panels.scale(p, "later + n", depth.group_of(f"(uint){k}"))});
    for (int quad = 0; quad < ${v.width // 4}; quad++) prefetch_u32x1(${panels.column(p, "later")} + (long)(${k} / 4 + quad) * ${p.quad_step});
% endif
    uint strip[${v.width // 4}][${p.lanes}];
    #pragma ${"unroll" if unrolls else "nounroll"}
    for (int lane = 0; lane < ${p.lanes}; lane++) {
        ${words("low", f"{first} + lane", k)}
% if p.strip > p.lanes:
        ${words("high", f"{first} + lane + {p.lanes}", k)}
% endif
% for quad in range(v.width // 4):
        strip[${quad}][lane] = ${u32.vector(v.width // 4).lane("(low | high << 4)" if p.strip > p.lanes else "low", quad)};
% endfor
    }
    global uint *quads = ${panels.column(p, first, "")} + (long)${k} * ${p.quad_step // 4};
    for (int quad = 0; quad < ${v.width // 4}${f" && 4 * quad < {count}" if count else ""}; quad++) {
        ${u32.vector(p.lanes).vstore(u32.vector(p.lanes).vload("strip[quad]"), f"quads + quad * {p.quad_step}")};
    }\
</%def>

<%def name="find_scale(n, group)">\
    const float scale = ${p.scale_type.vector(1).load(panels.scale(p, f"(uint)({n})", group))};\
</%def>

<%def name="write_scale(value, n, group)">${p.scale_type.vector(1).store(value, panels.scale(p, n, group, ""))};</%def>
