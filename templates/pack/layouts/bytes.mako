## A plain int8 or fp8 array, seen as bytes.
<%inherit file="plain_scales.mako"/>

<%def name="words(name, n, k)">\
    const uint ${name} = as_uint(${data.read_from(data.at(n=n, byte=0), 4, "byte", depth.source(k), f"({n} < N ? {depth.remaining(k) or 4} : 0)")}) ^ ${zero_word};\
</%def>

<%def name="write_strip(words, first, k, count)">\
    ${words("word", first, k)}
    ${data.write(f"as_uchar4(word ^ {zero_word})", 4, "byte", f"length - {k}", n=first, byte=k)}\
</%def>
