## Sends a group's results to the plain arrays `q` and `scales`. The codes of `q` are seen as bytes.
<%page args="q, scales, v, is_ragged"/>

<%def name="write_codes()">\
    const uchar${v.suffix} bytes = convert_uchar${v.suffix}(codes);
    ${q.write("bytes", v.width, "depth", "count - i" if is_ragged else None, depth="first + i")}\
</%def>

<%def name="write_scale()">${scales.write("scale", 1, "group")}</%def>
