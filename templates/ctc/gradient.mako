## A row of the stream is a sequence, and a column is a frame. `paths` is what paths.mako gave going backward.
<%page args="kernel, log_probs, loss, paths, log_alpha, dloss, sums, real"/>\
<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="one" file="sequence.mako"/>\
// Each class's probability, less the share of the paths that have it at this frame.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int sequence = row, frame = col;
        ${one.measure()}\
        const ${real.c} own_loss = ${loss.read(1, "sequence")}, given = ${dloss.read(1, "sequence")};
        const bool counts = frame < length && !(given == 0 && own_loss == INFINITY);
        const ${real.c} factor = own_loss < INFINITY ? given : NAN;
        for (int label = 0; label < classes; label++) {
            const ${real.c} probability = exp_${real.tag}x1(${log_probs.read(1, "label")});
            ${sums.write("counts ? factor * probability : 0", 1, "label")}
        }
        for (int state = 0; counts && state < states; state++) {
            ${one.look_up()}\
            if (!(score > -INFINITY)) continue;
            const ${real.c} through = ${log_alpha.read(1, "state")} + ${paths.read(1, "state")} - score;
            const ${real.c} rest = ${sums.read(1, "label")} - factor * exp_${real.tag}x1(through + own_loss);
            ${sums.write("rest", 1, "label")}
        }\
    </%stream:each_vector>
}
