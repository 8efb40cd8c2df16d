<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="panels" file="panels.mako"/>\
// Packs a float weight, transposing a block of ${width} x ${width} at a time. Padding gets zeros.
// `col` counts through a row in the order of its memory, which for a filter may not be that of k.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int first = row * ${width}, batch = first / w_columns, n = first % w_columns;
        ${latent.type.vector(width)} block[${width}];
        #pragma ${"nounroll" if count else "unroll"}
        for (int i = 0; i < ${width}; i++) {
            block[i] = ${latent.read_from(latent.at(n="min(n + i, N - 1)", depth=0), width, "depth", "col", "(n + i < N ? length - col : 0)")};
        }
        transpose_block_${latent.type.vector(width).tag}(block);
        global ${p.stored.stored} *column = ${panels.column(p, "first", "")};
        for (int i = 0; i < ${count or width}; i++) {
            const long k = col + i < length ? ${place.offset("depth", "col + i")} : col + i;
            ${fusion.statements(width, "n", given={"y": "block[i]"}, declares=["value"])}
            ${p.stored.vector(width).store("value", f"column + k * {p.panel}")};
        }\
    </%stream:each_vector>
}
