## AWQ: `data`, seen along k and word, holds eight rows in a word: the even ones, then the odd.
<%page args="data"/>
<%inherit file="zero_words.mako"/>

<%def name="nibble(n)" buffered="True">(${n} % 8 / 2 + ${n} % 2 * 4)</%def>
<%def name="less()" buffered="True">0</%def>

<%def name="words(name, n, k)">\
    const uint4 ${name}_words = ${n} < N ? as_uint4(${data.read(4, "k", k=k, word=f"{n} / 8")}) : (uint4)0;
    const uint ${name} = as_uint(convert_uchar4(${name}_words >> 4 * ${nibble(n)} & 15));\
</%def>

<%def name="write_strip(words, count)">\
    uint4 quad = 0;
    for (int n = first_n; n < first_n + 8; n++) {
        ${words("word", "n", "first_k")}
        quad |= convert_uint4(as_uchar4(word)) << 4 * ${nibble("n")};
    }
    ${data.write("as_int4(quad)", 4, "k", k="first_k", word="first_n / 8")}\
</%def>
