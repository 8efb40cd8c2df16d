## `latent` is seen along n and depth, `scales` along n and group. `values` is [K, whole blocks of rows].
<%page args="kernel, latent, scales, group_size, side, v"/>\
<%namespace name="tiles" file="tiles.mako"/>\
<%namespace name="rounding" file="rounding.mako"/>\
// Rounds one panel from its last column to its first, each aiming to cancel the errors before it.
${kernel.signature} {
    ${kernel.pointers}

    ${tiles.locate(v)}
    const int padded_n = block * ${side} + row, n = min(padded_n, N - 1);
    const int count = min(${side}, K - panel * ${side});
    const bool feeds_back = *unit != 0;
    global const int *inputs = order + panel * ${side};
    global const float *diagonal = ${tiles.at("factor", "panel", "panel")};
    global const float *sums = ${tiles.owed("block")} + row;
    global float *rows = ${tiles.at("errors", "block", "panel")} + row;

    // The weights lie scattered. Read ahead of the chain of roundings, they arrive side by side.
    ${v} pending[${side}];
    for (int j = 0; j < ${side}; j++) {
        pending[j] = ${v.load(f"sums + j * {side}")};
        const ${v} w = j < count ? ${read(latent, depth="inputs[j]")} : 0;
        ${v.store("w", f"rows + j * {side}")};
    }

    for (int j = count - 1; j >= 0; j--) {
        const int k = inputs[j], group = ${over("k", group_size) if group_size else 0};
        const ${v} w = ${v.load(f"rows + j * {side}")};
        const ${v} scale = ${rounding.stored_scale(v, read(scales))};
        const ${v} aim = feeds_back ? w + pending[j] * (1 / diagonal[j * ${side + 1}]) : w;
        const ${v} quotient = scale == 0 ? (${v})0 : ${kernel.exact_quotient(v, "aim", "scale")};
        const ${v} value = scale * ${rounding.code(v, "quotient")};
        ${v.store("value", f"values + (long)k * blocks * {side} + padded_n")};

        // A group that is lost to NaN or infinity must not take the rest of its row with it.
        const ${v} error = isfinite(w - value) ? w - value : (${v})0;
        ${v.store("error", f"rows + j * {side}")};
        for (int later = j - 1; later >= 0; later--) pending[later] += error * diagonal[later * ${side} + j];
    }
}
<%def name="read(array, **place)" filter="trim" buffered="True">
${v.convert(array.read(v.width, "n", "N - n", **place), array.type)}
</%def>\
