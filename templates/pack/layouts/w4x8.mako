## ExecuTorch's W_4X8: [K / 4][pairs] words, with an even row in the low nibbles and the next in the high ones.
<%page args="data, v, strip, unrolls, zero_word"/>
<%inherit file="plain_scales.mako"/>

<%def name="words(name, n, k)">\
    const uint ${name} = ${n} < N
        ? (uint)${data.read(1, "word", word=f"{k} / 4 * pairs + {n} / 2")} >> ${n} % 2 * 4 & 0x0f0f0f0f
        : ${zero_word};\
</%def>

<%def name="write_strip(words, count)">\
    ${data.type.c} strip[${v.width // 4}][${strip // 2}];
    #pragma ${"unroll" if unrolls else "nounroll"}
    for (int pair = 0; pair < ${strip // 2}; pair++) {
        const int low_n = first_n + 2 * pair, high_n = low_n + 1;
        ${words("low", "low_n", "first_k")}
        ${words("high", "high_n", "first_k")}
        const ${u32.vector(v.width // 4)} words = low | high << 4;
% for quad in range(v.width // 4):
        strip[${quad}][pair] = ${u32.vector(v.width // 4).lane("words", quad)};
% endfor
    }
    for (int quad = 0; quad < ${v.width // 4}${f" && 4 * quad < {count}" if count else ""}; quad++) {
        const ${data.type.vector(strip // 2)} words = ${data.type.vector(strip // 2).vload("strip[quad]")};
        const long word = (first_k / 4 + quad) * pairs + first_n / 2;
        ${data.write("words", strip // 2, "word", "pairs - first_n / 2")}
    }\
</%def>
