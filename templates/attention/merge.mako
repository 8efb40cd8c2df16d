## The second launch of attention whose keys are split. `stats` holds each split's peak and total.
<%page args="kernel, width, sums, stats, out, lse"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
// Joins the splits of each row, weighing them by their peaks, and divides by the total.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int head = row / head_rows, own = row % head_rows;
        global const ${stats.type.c} *row_stats = ${stats.at(row="own", split=0, depth=0)};
        ${stats.type.c} top = -INFINITY, total = 0;
        for (int split = 0; split < splits; split++) top = fmax(top, row_stats[2 * split]);
        ${stats.type.vector(width)} sum = 0;
        for (int split = 0; split < splits; split++) {
            const ${stats.type.c} fade = normal_exp_${stats.type.tag}x1(row_stats[2 * split] - top);
            total += fade * row_stats[2 * split + 1];
            sum += fade * ${sums.read(width, "depth", count, row="own", depth="col")};
        }
% if lse:
        if (col == 0) ${lse.write("total == 0 ? -INFINITY : top + log(total)", 1, "depth", row="own", depth=0)}
% endif
        sum = total == 0 ? 0 : sum / total;
        ${out.write(out.type.vector(width).convert("sum", stats.type), width, "depth", count, row="own", depth="col")}\
    </%stream:each_vector>
}
