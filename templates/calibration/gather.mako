## `moments` is seen along i and j. The stream's rows are the factor's columns.
<%page args="kernel, moments, side"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="tiles" file="tiles.mako"/>\
// Ranks and damps the moments. Only their symmetric part bears on the error. The padding is an identity.
${kernel.signature} {
    ${kernel.pointers}

    const float half_unit = *unit * 0.5f;
    <%stream:each_vector args="count">\
        const int block = col / ${side}, panel = row / ${side};
        if (block < panel) continue;
        float value = row == col;
        if (row < K && col < K) {
            const int i = order[row], j = order[col];
            const float above = ${moment("i", "j")}, below = ${moment("j", "i")};
            if (!isfinite(above) || !isfinite(below)) *not_finite = 1;
            value = i == j ? importance[i] : above * half_unit + below * half_unit;
        }
        global float *tile = ${tiles.at("factor", "block", "panel")};
        tile[row % ${side} * ${side} + col % ${side}] = value;\
    </%stream:each_vector>
}
<%def name="moment(i, j)" filter="trim" buffered="True">
${f32.vector(1).convert(moments.read(1, "j", i=i, j=j), moments.type)}
</%def>\
