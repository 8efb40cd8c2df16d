## `moments` is the diagonal, seen along k.
<%page args="kernel, moments, own_damping, mean_damping"/>\
// Damps the inputs' second moments, as shares of the largest. Where they cannot be moments, all inputs count alike.
${kernel.signature} {
    ${kernel.pointers}

    // As unsigned integers, NaN and the negative numbers stand above infinity.
    uint largest = 0;
    for (int k = 0; k < K; k++) {
        const uint bits = as_uint(${moment()});
        if (!isfinite(as_float(bits))) *not_finite = 1;
        largest = max(largest, bits == 0x80000000 ? 0 : bits);
    }
    const bool is_usable = largest >= as_uint(FLT_MIN) && largest < as_uint(INFINITY);
    const float share = is_usable ? fmax(1 / as_float(largest), FLT_MIN) : 0;
    *unit = share;

    float total = 0;
    for (int k = 0; k < K; k++) total += importance[k] = is_usable ? ${moment()} * share : 1;
    const float least = ${f32.literal(mean_damping)} * total / K;
    for (int k = 0; k < K; k++) {
        damping[k] = ${f32.literal(own_damping)} * importance[k] + least;
        importance[k] += damping[k];
    }
}
<%def name="moment()" filter="trim" buffered="True">
${f32.vector(1).convert(moments.read(1, "k"), moments.type)}
</%def>\
