## A plain int8 or fp8 array `data`, seen as bytes along n and byte.
<%page args="data, format, depth, zero_word"/>
<%inherit file="plain_scales.mako"/>

<%def name="words(name, n, k)">\
    const int ${name}_count = ${n} < N ? ${depth.remaining(k) or 4} : 0;
    const uchar4 ${name}_bytes = ${data.read_from(data.at(n=n, byte=0), 4, "byte", depth.source(k), f"{name}_count")};
    const uint ${name} = ${_with_offset(f"as_uint({name}_bytes)")};\
</%def>

<%def name="write_strip(words, count)">\
    ${words("word", "first_n", "first_k")}
    ${data.write(f"as_uchar4({_with_offset('word')})", 4, "byte", "length - first_k", n="first_n", byte="first_k")}\
</%def>

## An int8 code is its value plus 128, and flipping the top bit goes either way.
<%def name="_with_offset(word)" buffered="True">${f"{word} ^ {zero_word}" if format.offset else word}</%def>
