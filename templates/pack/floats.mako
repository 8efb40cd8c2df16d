## Packs `latent`, seen along batch, n and depth, into the layout `p`. `width` is the layout's lanes.
## The offset of `place` along depth is k, and `fusion` rounds `y` to the stored type.
<%page args="kernel, p, latent, place, fusion, width"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="panels" file="panels.mako"/>\
// Packs a float weight, transposing ${width} x ${width} values at a time. Padding gets zeros.
// `col` counts through a row in the order of its memory, which for a filter may not be that of k.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int first = row * ${width}, batch = first / w_columns, n = first % w_columns;
        ${latent.type.vector(width)} square[${width}];
        #pragma ${"nounroll" if count else "unroll"}
        for (int i = 0; i < ${width}; i++) {
            global const ${latent.type.stored} *latent_row = ${latent.at(n="min(n + i, N - 1)", depth=0)};
            const long left = n + i < N ? length - col : 0;
            square[i] = ${latent.read_from("latent_row", width, "depth", "col", "left")};
        }
        transpose_block_${latent.type.vector(width).tag}(square);
        global ${p.stored.stored} *column = ${panels.column(p, "first", "")};
        for (int i = 0; i < ${count or width}; i++) {
            const long k = col + i < length ? ${place.offset("depth", "col + i")} : col + i;
            ${fusion.statements(width, "n", given={"y": "square[i]"}, declares=["value"])}
            ${p.stored.vector(width).store("value", f"column + k * {p.panel}")};
        }\
    </%stream:each_vector>
}
