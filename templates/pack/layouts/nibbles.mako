## Rows of bytes, with an even k in the low nibble. So are the `zeros`, with an even group.
<%page args="data, zeros, format"/>
<%inherit file="plain_scales.mako"/>

<%def name="words(name, n, k)">\
    const int ${name}_count = ${n} < N ? length - ${k} : 0, ${name}_bytes = (${name}_count + 1) / 2;
    const uchar2 ${name}_pairs = ${data.read_from(data.at(n=n, byte=0), 2, "byte", f"{k} / 2", f"{name}_bytes")};
    const uchar4 ${name}_codes = ${name}_pairs.s0011 >> (uchar4)(0, 4, 0, 4) & (uchar)15;
    const uint ${name} = as_uint((char4)(0, 1, 2, 3) < (char)min(${name}_count, 4) \
? ${name}_codes : (uchar4)${format.zero_code});\
</%def>

<%def name="write_strip(words, count)">\
    ${words("word", "first_n", "first_k")}
    const uchar2 bytes = as_uchar4(word | word >> 4).even;
    ${data.write("bytes", 2, "byte", "(length - first_k + 1) / 2", n="first_n", byte="first_k / 2")}\
</%def>

## A last group with no partner takes the spare nibble along.
<%def name="zero(n, group)" filter="trim" buffered="True">
(${zeros.read(1, "byte", n=n, byte=f"{group} / 2")} >> ${group} % 2 * 4 & (${group} + 1 < w_groups ? 15 : 255))
</%def>

<%def name="write_zeros(zero)">\
    if (group % 2 == 0) {
        const uchar partner = group + 1 < w_groups ? ${zero("n", "group + 1")} : 0;
        ${zeros.write(f"{zero('n', 'group')} | partner << 4", 1, "byte", byte="group / 2")}
    }\
</%def>
