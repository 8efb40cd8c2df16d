<%namespace name="stream" file="/common/stream.mako"/>\
// Joins the splits of each row, weighing them by their peaks, and divides by the total.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int head = row / head_rows, own = row % head_rows;
        ${stats.type.c} top = -INFINITY, total = 0;
        for (int split = 0; split < splits; split++) top = fmax(top, ${stats.read(1, "depth", row="own", depth=0)});
        ${stats.type.vector(width)} sum = 0;
        for (int split = 0; split < splits; split++) {
            const ${stats.type.c} fade = normal_exp_${stats.type.tag}x1(${stats.read(1, "depth", row="own", depth=0)} - top);
            total += fade * ${stats.read(1, "depth", row="own", depth=1)};
            sum += fade * ${partial.read(width, "depth", count, row="own", depth="col")};
        }
        ${out.write(out.type.vector(width).convert("total == 0 ? 0 : sum / total", stats.type), width, "depth", count, row="own", depth="col")}\
    </%stream:each_vector>
}
