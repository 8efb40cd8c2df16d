## The library's own layout `p`. Every layout has those of these defs that it needs:
##
##     functions()                   comes before the kernel
##     words(name, n, k)             declares `name`: the words of row n from k on, with zero codes as padding
##     write_strip(words, count)     writes the strip at `first_n` and `first_k`, which it gets from `words`
##     find_scale(n, group)          declares `scale`
##     write_scale(value, n, group)
##     transpose_strip()             comes before `words` where a source is transposed
##     find_extremes()               likewise before `find_scale`
##
## `n` and `k` are names in C. `count` is None for a whole vector, else the C text for the values of k that are left.
<%page args="p, depth, v, strip, transposes, unrolls, zero_word"/>
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="functions()">${panels.row_readers(p)}</%def>

<%def name="words(name, n, k)">\
% if p.depth.pads_groups:
    uchar4 ${name}_bytes;
    % for lane in range(4):
    {
        const int position = weight_position(w_quads, ${plus(k, lane)});
        ${name}_bytes.s${lane} = lane_at_u32x4(weight_codes(w, w_quads, ${n}, position & ~3), position & 3);
    }
    % endfor
    const uint ${name} = as_uint(${name}_bytes);\
% else:
    const uint ${name} = ${n} < N ? as_uint(convert_uchar4(weight_codes(w, w_quads, ${n}, ${k}))) : ${zero_word};\
% endif
</%def>

<%def name="write_strip(words, count)">\
% if transposes:
    ${_prefetch_later_strip()}
% endif
    uint strip[${v.width // 4}][${p.lanes}];
    #pragma ${"unroll" if unrolls else "nounroll"}
    for (int lane = 0; lane < ${p.lanes}; lane++) {
% if p.strip > p.lanes:
        const int low_n = first_n + lane, high_n = low_n + ${p.lanes};
        ${words("low", "low_n", "first_k")}
        ${words("high", "high_n", "first_k")}
        const ${u32.vector(v.width // 4)} words = low | high << 4;
% else:
        const int n = first_n + lane;
        ${words("words", "n", "first_k")}
% endif
% for quad in range(v.width // 4):
        strip[${quad}][lane] = ${u32.vector(v.width // 4).lane("words", quad)};
% endfor
    }
    global uint *quads = ${_quads("first_n", "")};
    for (int quad = 0; quad < ${v.width // 4}${f" && 4 * quad < {count}" if count else ""}; quad++) {
        ${u32.vector(p.lanes).vstore(u32.vector(p.lanes).vload("strip[quad]"), f"quads + quad * {p.quad_step}")};
    }\
</%def>

<%def name="_prefetch_later_strip()">\
    // Each step lands in another panel, so it prefetches a later step's scales and words.
    const int later = first_n + ${4 * strip};
    for (int n = later; n < later + ${strip}; n += 16) {
        prefetch_${p.scale_type.tag}x1(${panels.scale(p, "n", depth.group_of("(uint)first_k"))});
    }
    global const uint *later_quads = ${_quads("later", "const ")};
    for (int quad = 0; quad < ${v.width // 4}; quad++) prefetch_u32x1(later_quads + quad * ${p.quad_step});\
</%def>

<%def name="_quads(n, qualifier)" filter="trim" buffered="True">
${panels.column(p, n, qualifier)} + ${times("(long)first_k", p.quad_step // 4)}
</%def>

<%def name="find_scale(n, group)">\
    const float scale = ${p.scale_type.vector(1).load(panels.scale(p, f"(uint){n}", group))};\
</%def>

<%def name="write_scale(value, n, group)">${p.scale_type.vector(1).store(value, panels.scale(p, n, group, ""))};</%def>
