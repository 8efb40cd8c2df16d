## Blocks of 18 bytes for 32 weights: a float16 scale, then weight j and weight j + 16 in each byte.
<%page args="data, zero_word"/>

<%def name="functions()"></%def>

<%def name="words(name, n, k)">\
    const uint ${name} = ${n} < N
        ? as_uint(${data.read(4, "byte", n=n, byte=_byte(k))}) >> ${k} % 32 / 16 * 4 & 0x0f0f0f0f
        : ${zero_word};\
</%def>

<%def name="write_strip(words, count)">\
    if (first_k % 32 < 16) {
        const int high_k = first_k + 16;
        ${words("low", "first_n", "first_k")}
        ${words("high", "first_n", "high_k")}
        ${data.write("as_uchar4(low | high << 4)", 4, "byte", n="first_n", byte=_byte("first_k"))}
    }\
</%def>

<%def name="_byte(k)" buffered="True">${k} / 32 * 18 + 2 + ${k} % 16</%def>

<%def name="find_scale(n, group)">\
    const float scale = decode_f16x1(as_ushort(${data.read(2, "byte", n=n, byte=times(group, 18))}));\
</%def>

<%def name="write_scale(value, n, group)">\
    ${data.write(f"as_uchar2((ushort)encode_f16x1({value}))", 2, "byte", n=n, byte=times(group, 18))}\
</%def>
