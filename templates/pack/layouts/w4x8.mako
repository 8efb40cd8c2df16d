## ExecuTorch's W_4X8: [K / 4][pairs] words, with an even row in the low nibbles and the next in the high ones.
<%inherit file="plain_scales.mako"/>

<%def name="words(name, n, k)">\
    const uint ${name} = ${n} < N
        ? (uint)${data.read(1, "word", word=f"{k} / 4 * pairs + ({n}) / 2")} >> (${n}) % 2 * 4 & 0x0f0f0f0f
        : ${zero_word};\
</%def>

<%def name="write_strip(words, first, k, count)">\
    ${data.type.c} strip[${v.width // 4}][${strip // 2}];
    #pragma ${"unroll" if unrolls else "nounroll"}
    for (int pair = 0; pair < ${strip // 2}; pair++) {
        ${words("low", f"{first} + 2 * pair", k)}
        ${words("high", f"{first} + 2 * pair + 1", k)}
% for quad in range(v.width // 4):
        strip[${quad}][pair] = ${u32.vector(v.width // 4).lane("(low | high << 4)", quad)};
% endfor
    }
    for (int quad = 0; quad < ${v.width // 4}${f" && 4 * quad < {count}" if count else ""}; quad++) {
        ${data.write(data.type.vector(strip // 2).vload("strip[quad]"), strip // 2, "word", f"pairs - {first} / 2", word=f"({k} / 4 + quad) * pairs + {first} / 2")}
    }\
</%def>
