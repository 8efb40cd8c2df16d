<%page args="kernel, side, v"/>\
<%namespace name="tiles" file="tiles.mako"/>\
// Cholesky's factor of the tile on the diagonal. What it leaves above the diagonal is never used.
${kernel.signature} {
    ${kernel.pointers}

    global float *tile = ${tiles.at("factor", "panel", "panel")};
    global const float *sums = ${tiles.owed("panel")};
    for (int j = 0; j < ${side}; j++) {
        global float *column = tile + j * ${side};
        const int first_row = j & -${v.width}, rank = panel * ${side} + j;
        for (int row = first_row; row < ${side}; row += ${v.width}) {
            ${v} sum = ${v.load(f"sums + j * {side} + row")};
            for (int i = 0; i < j; i++) sum += ${v.load(f"tile + i * {side} + row")} * tile[i * ${side} + j];
            ${v.store(f"{v.load('column + row')} - sum", "column + row")};
        }
        // True moments leave a pivot no less than its damping. NaN and infinity end up here too.
        float pivot = column[j];
        if (rank < K && !(isfinite(pivot) && pivot > 0.5f * damping[order[rank]])) *unit = 0, pivot = 1;
        const float root = sqrt(pivot), inverse = 1 / root;
        for (int row = first_row; row < ${side}; row++) column[row] = row > j ? column[row] * inverse : 0;
        column[j] = root;
    }
}
