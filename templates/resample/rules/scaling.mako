## Where the outputs of a resize lie among the cells. It is rounded as PyTorch rounds it.
<%page args="kernel"/>

## Declares `scale`, the cells for each output.
<%def name="scale(real)">\
    const ${real.c} from = size - align_corners, to = outputs - align_corners;
    const ${real.c} ratio = to == 0 ? 0 : \
${kernel.exact_quotient(real.vector(1), "from", "to") if real is f32 else "from / to"};
    const ${real.c} scale = given_scale > 0 ? given_scale : ratio;\
</%def>

<%def name="coordinate(real)">\
align_corners ? scale * output : fma(scale, output + ${real.literal(0.5)}, ${real.literal(-0.5)})\
</%def>
