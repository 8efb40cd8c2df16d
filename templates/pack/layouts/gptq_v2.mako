## GPTQ: `data`, seen along word and n, holds eight k in a word.
<%page args="data, p"/>
<%inherit file="zero_words.mako"/>
<%namespace name="panels" file="/pack/panels.mako"/>

<%def name="nibble(n)" buffered="True">(${n} % 8)</%def>
<%def name="less()" buffered="True">0</%def>

<%def name="words(name, n, k)">\
    uint ${name} = 0;
    for (int j = 0; j < 4 && ${n} < N; j++) {
        const int element = ${f"max(0, {panels.order(f'{k} + j')})" if p.is_shuffled else f"{k} + j"};
        ${name} |= ((uint)${data.read(1, "n", word="element / 8", n=n)} >> element % 8 * 4 & 15) << 8 * j;
    }\
</%def>

<%def name="write_strip(words, count)">\
    if (first_k % 8 == 0) {
        const int later_k = first_k + 4;
        ${words("low", "first_n", "first_k")}
        ${words("high", "first_n", "later_k")}
        const uchar4 bytes = (uchar4)(as_uchar4(low | low >> 4).even, as_uchar4(high | high >> 4).even);
        ${data.write("as_int(bytes)", 1, "n", word="first_k / 8", n="first_n")}
    }\
</%def>
