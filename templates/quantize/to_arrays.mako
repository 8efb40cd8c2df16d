## Sends a group's results to the plain arrays `q` and `scales`, whose codes are seen as bytes.

<%def name="write_codes()">\
    ${q.write(f"convert_uchar{v.suffix}(codes)", v.width, "depth", "count - i" if is_ragged else None, depth="first + i")}\
</%def>

<%def name="write_scale()">${scales.write("scale", 1, "group")}</%def>
