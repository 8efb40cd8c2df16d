<%page args="kernel, side, v"/>\
<%namespace name="tiles" file="tiles.mako"/>\
// The factor's tiles below the one on the diagonal, by substitution.
${kernel.signature} {
    ${kernel.pointers}

    ${tiles.locate(v)}
    global const float *diagonal = ${tiles.at("factor", "panel", "panel")};
    global const float *sums = ${tiles.owed("block")} + row;
    global float *rows = ${tiles.at("factor", "block", "panel")} + row;
    ${v} pending[${side}];
    for (int j = 0; j < ${side}; j++) pending[j] = ${v.load(f"sums + j * {side}")};

    for (int j = 0; j < ${side}; j++, rows += ${side}, diagonal += ${side}) {
        const ${v} x = (${v.load("rows")} - pending[j]) * (1 / diagonal[j]);
        ${v.store("x", "rows")};
        for (int later = j + 1; later < ${side}; later++) pending[later] += x * diagonal[later];
    }
}
